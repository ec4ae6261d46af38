//go:build e2e

package full_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

// shell runs a script in a directory, with $ROOT the work tree.
func shell(h *vmtest.Host, dir, script string) string {
	h.T.Helper()
	cmd := exec.CommandContext(h.Ctx, "sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "MAKEFLAGS=", "ROOT="+vmtest.Must(vmtest.Root())(h.T))
	return strings.TrimSpace(vmtest.Must(host.Output(cmd))(h.T))
}

func TestTheDemo(t *testing.T) {
	h := vmtest.New(t)
	out := shell(h, h.Bin, `CGO_ENABLED=0 go -C "$ROOT" build -trimpath -o "$PWD/demo" ./e2e/demo; exec ./demo`)
	for _, want := range []string{"migrated from postgres-1 to postgres-2", "is suspended",
		"transactions are committing again", "rows in postgres, and 0 in dev", "committed, 0 failed"} {
		if !strings.Contains(out, want) {
			t.Errorf("%q is not in:\n%s", want, out)
		}
	}
}
