package vm_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
)

func TestSecretsAreInNoLogArgumentOrStatusAndTheHomeIsPrivate(t *testing.T) {
	h := vmtest.New(t)
	// As if the user had made it, with a careless umask.
	h.Check(os.Chmod(h.Home, 0o755))
	h.Wrapper = []string{"sh", "-c", `umask 0; exec "$@"`, "sh"}
	vmtest.Must(h.Bellows(h.Ctx, "volume", "create", "spare", "--size", "16Mi"))(t)
	h.Check(h.BuildImage(h.Ctx, vmtest.Must(fixture.BusyboxImage(h.Ctx))(t), "busybox"))
	const secret = "hunter2-canary"
	h.DoManifest(strings.Replace(everyDisk, "    args:", "    env: [{name: PASSWORD, value: "+secret+"}]\n    args:", 1)+
		secretOf(secret), "run", "--detach")
	vmtest.Equal(t, "what the workload has", h.Sh("vm", "cat /config/secret/a; echo $PASSWORD"), secret+secret)
	h.Do("migrate", "vm")

	places := map[string]string{
		"status": string(vmtest.Must(json.Marshal(h.VM("vm").Status))(t)), "get": h.Do("get", "vm"),
	}
	for _, p := range h.Processes() {
		environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", p.PID))
		places[fmt.Sprint("process ", p.PID, " ", p.Args[0])] = fmt.Sprint(p.Args, string(environment))
	}
	h.Do("suspend", "vm")
	files := 0
	h.Check(filepath.WalkDir(h.Home, func(path string, d fs.DirEntry, err error) error {
		info, gone := os.Lstat(path)
		if err != nil || gone != nil {
			return nil //nolint:nilerr // The migration's source is being removed.
		}
		if strings.HasSuffix(path, ".log") {
			places[path] = string(vmtest.Must(os.ReadFile(path))(t))
		}
		files++
		if path != h.Home && info.Mode().Perm()&0o077 != 0 && filepath.Dir(path) == h.Home {
			t.Errorf("%s is open to others: %s", d.Name(), info.Mode())
		}
		return nil
	}))
	if len(places) < 6 || files < 20 {
		t.Errorf("only %d places and %d files were looked at", len(places), files)
	}
	for place, text := range places {
		if strings.Contains(text, secret) {
			t.Errorf("the secret is in %s", place)
		}
	}
}
