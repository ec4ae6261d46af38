package vm_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

// observation is a line that guestload witness has written.
type observation struct {
	Random, Hostname string
	UnixNano         int64
	// Client and Loopback say which of its connections are open.
	Client, Loopback bool
}

func observations(h *vmtest.Host, vm string) (all []observation) {
	for line := range strings.Lines(h.Sh(vm, "cat /dev/shm/witness")) {
		var o observation
		// The last line may be incomplete.
		if json.Unmarshal([]byte(line), &o) == nil {
			all = append(all, o)
		}
	}
	return all
}

func sshHostKey(h *vmtest.Host, vm string) string {
	dir := h.T.TempDir()
	config, known := filepath.Join(dir, "config"), filepath.Join(dir, "known")
	h.Check(os.WriteFile(config, []byte(h.Do("ssh-config", vm)+"\n"), 0o600))
	vmtest.Must(host.Output(exec.CommandContext(h.Ctx, "ssh", "-F", config, "-o", "UserKnownHostsFile="+known,
		vm, "true")))(h.T)
	return strings.Fields(string(vmtest.Must(os.ReadFile(known))(h.T)))[2]
}

// With the tag long this runs on Debian's kernel, where the agent closes connections without SOCK_DESTROY.
func TestABranchIsItsOwnVMFromItsFirstInstruction(t *testing.T) {
	h := vmtest.New(t)
	h.Do("run", h.Image(vmtest.Busybox), "--name", "vm", "-d", "--memory", "256Mi", "-p", "0:7", "--", "sh", "-c",
		"until [ -x "+vmtest.GuestLoad+" ]; do usleep 50000; done; exec "+vmtest.GuestLoad+" witness /dev/shm/witness")
	h.CopyGuestLoad("vm")
	h.AwaitLog("vm", "listening")
	client := dialEcho(h, "vm")
	startStreaming(h, "exec", "vm", "--", "sh", "-c",
		"echo 10.9.9.9 added >>/etc/hosts; echo begun; exec sleep 7777")("begun")
	const sessions = "ps | grep -c '[s]leep 7' || true"

	h.Do("snapshot", "create", "vm", "origin")
	client.wantEcho("after a snapshot")
	source, seen := observations(h, "vm"), map[string]string{sshHostKey(h, "vm"): "vm"}
	for _, o := range source {
		seen[o.Random] = "vm"
	}
	for _, name := range []string{"one", "two"} {
		began := time.Now()
		h.Do("branch", "origin", name, "-p", "0:7")
		dialEcho(h, name)
		vmtest.Equal(t, "the names in "+name,
			h.Sh(name, `echo $HOSTNAME $(cat /etc/hostname) $(awk 'NR > 2 {print $2}' /etc/hosts)`),
			strings.Repeat(name+" ", 3)+"added")
		h.Await("the source's exec session to end in "+name, func() bool { return h.Sh(name, sessions) == "0" })

		own := observations(h, name)
		for i := 0; i < len(source) && own[0] == source[i]; i++ {
			own = own[1:]
		}
		// The first line that differs may have been begun before the snapshot.
		unique := []string{sshHostKey(h, name)}
		for _, o := range own[1:] {
			if o.Hostname != name || o.UnixNano < began.UnixNano() || o.Client || !o.Loopback {
				t.Fatalf("%s, branched at %d, saw %+v", name, began.UnixNano(), o)
			}
			unique = append(unique, o.Random)
		}
		if len(unique) == 1 {
			t.Errorf("the workload of %s has not run", name)
		}
		for _, value := range unique {
			if other, found := seen[value]; found {
				t.Fatalf("%s and %s both have %s", other, name, value)
			}
			seen[value] = name
		}
		h.Do("rm", "--force", name)
	}
	client.wantEcho("after its branches")
	vmtest.Equal(t, "the source's exec sessions", h.Sh("vm", sessions), "1")
}
