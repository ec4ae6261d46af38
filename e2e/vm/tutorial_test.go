//go:build long

package vm_test

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
)

// Debian's Postgres substitutes for postgres:17. Like that image, it initializes an empty data directory.
func TestTutorial(t *testing.T) {
	h := vmtest.New(t)
	const entrypoint = `["sh", "-c", "test -e $PGDATA/PG_VERSION || { initdb --no-sync && ` +
		`echo host all all all trust >>$PGDATA/pg_hba.conf; }; exec postgres -h '*' -k /tmp"]`
	source := vmtest.Must(fixture.PostgresImage(h.Ctx, io.Discard))(t)
	h.Check(h.BuildImage(h.Ctx, source, "postgres:17", "--entrypoint", entrypoint))
	listener := vmtest.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	freePort := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	h.Check(listener.Close())

	script := strings.Join(vmtest.Must(fixture.ReadPage("../..", "docs/tutorial.md"))(t).Blocks("sh"), "")
	cmd := h.Command(h.Ctx, "bellows")
	cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-ec", strings.ReplaceAll(script, "15432", freePort)}
	pgbenchDir := filepath.Dir(vmtest.Must(fixture.PGBench())(t))
	cmd.Env = append(cmd.Env, "PATH="+h.Bin+":"+pgbenchDir+":"+os.Getenv("PATH"))
	output := vmtest.Must(host.Output(cmd))(t)

	// In this order: the VM grew, it migrated while pgbench ran, and a new VM has the data.
	want := regexp.MustCompile(`(?s)(MemoryUse|MemoryRising|AllocationWaiting).*db: migrated from` +
		`.*number of failed transactions: 0 .* 100000\n`)
	if !want.MatchString(output) {
		t.Errorf("the output does not match %s:\n%s", want, output)
	}
}
