package vm_test

import (
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
)

// Debian's Postgres substitutes for the image postgres:17, and any free port for 5432.
func TestTheManualsWalkThroughs(t *testing.T) {
	h := vmtest.New(t)
	h.Check(h.BuildImage(h.Ctx, vmtest.Must(fixture.PostgresImage(h.Ctx, io.Discard))(t), "postgres:17"))
	follow := func(path, start string) string {
		t.Helper()
		blocks := vmtest.Must(fixture.ReadPage("../..", path))(t).Blocks("sh")
		i := slices.IndexFunc(blocks, func(block string) bool { return strings.HasPrefix(block, start) })
		if i < 0 {
			t.Fatalf("%s has no commands that start with %s", path, start)
		}
		cmd := h.Command(h.Ctx, "bellows")
		cmd.Path, cmd.Args, cmd.Dir = "/bin/sh", []string{"sh", "-ec",
			strings.ReplaceAll(blocks[i], "-p 5432", "-p 0:5432")}, t.TempDir()
		cmd.Env = append(cmd.Env, "PATH="+h.Bin+":"+os.Getenv("PATH"))
		return vmtest.Must(host.Output(cmd))(t)
	}
	for _, want := range []struct{ page, start, output string }{
		{"README.md", "bellows doctor", "db: removed"},
		{"docs/autoscaling.md", "bellows run", "not smaller:"},
		{"docs/sleep.md", "bellows suspend", "db: "},
		{"docs/limits.md", "bellows limit", "db: disks 3000 IOPS, disks 125MiB/s\n"},
		{"docs/monitoring.md", "bellows top", "bellows_vm_wake_seconds_count 1"},
		{"docs/access.md", "bellows cp", "Debian"},
	} {
		if got := follow(want.page, want.start); !strings.Contains(got, want.output) {
			t.Errorf("%s: the output lacks %q:\n%s", want.page, want.output, got)
		}
	}
}
