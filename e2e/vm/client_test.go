package vm_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/cli/client"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// The test's own program stands for a user's: it has no bellows-runner beside it, and cannot be a supervisor.
func TestAProgramManagesAVMWithTheClient(t *testing.T) {
	h := vmtest.New(t)
	ctx, link := h.Ctx, filepath.Join(t.TempDir(), "bellows")
	h.Check(os.Symlink(filepath.Join(h.Bin, "bellows"), link))
	c := vmtest.Must(client.Open(client.Options{Home: h.Home, Program: link}))(t)

	vm, settings := &v1.VirtualMachine{}, &corev1.ConfigMap{Data: map[string]string{"WORD": "hello"}}
	vm.Name, settings.Name, vm.Spec.RestartPolicy = "vm", "settings", v1.RestartAlways
	g := &vm.Spec.Guest
	g.RootDisk.Image, g.MemorySlotSize = h.Image(vmtest.Busybox), v1.Quantity(256<<20)
	g.MemorySlots = v1.MemorySlots{Min: 1, Max: 2}
	g.Args = []string{"sh", "-c", `trap exit TERM; cat /settings/WORD; echo; while :; do sleep 1 & wait; done`}
	disk := v1.Disk{Name: "settings", MountPath: "/settings"}
	disk.ConfigMap = &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "settings"}}
	vm.Spec.Disks = []v1.Disk{disk}
	how := client.RunOptions{ConfigMaps: []*corev1.ConfigMap{settings}}
	vmtest.Must(c.Run(ctx, vm, how))(t)
	vmtest.Equal(t, "the UID of the caller's object", vm.UID, "")
	if _, err := c.Run(ctx, vm, how); !errors.Is(err, client.ErrExists) {
		t.Errorf("a second Run: %v", err)
	}
	vmtest.Must(c.Wait(ctx, "vm", client.Goal{}))(t)
	processes := h.Processes()

	if _, err := c.Scale(ctx, "vm", client.ScaleOptions{Memory: 300 << 20}); err == nil {
		t.Error("a size between two slots is accepted")
	}
	scaled := vmtest.Must(c.Scale(ctx, "vm", client.ScaleOptions{Memory: 512 << 20}))(t)
	vmtest.Equal(t, "the memory", scaled.Status.MemorySize.String(), "512Mi")

	var out strings.Builder
	err := c.Exec(ctx, "vm", client.ExecOptions{
		Command: []string{"sh", "-c", "cat; echo discarded >&2; exit 3"}, Stdin: strings.NewReader("input"), Stdout: &out,
	})
	if exit, is := errors.AsType[*client.ExitError](err); !is || exit.Code != 3 || out.String() != "input" {
		t.Errorf("the command printed %q, and ended with %v", &out, err)
	}
	h.Await("the workload's output", func() bool {
		out.Reset()
		h.Check(c.Logs(ctx, "vm", &out, client.LogOptions{}))
		return strings.Contains(out.String(), "hello\n")
	})
	vmtest.Equal(t, "the VMs", len(vmtest.Must(c.List(ctx, client.Filter{}))(t)), 1)
	vmtest.Equal(t, "the first event", vmtest.Must(c.Events(ctx, "vm"))(t)[0].Reason, "Created")

	vmtest.Equal(t, "stopped", client.Stopped.Holds(vmtest.Must(c.Stop(ctx, "vm", client.StopOptions{}))(t)), true)
	vmtest.Must(c.Remove(ctx, "vm", client.RemoveOptions{}))(t)
	if _, err := c.Get(ctx, "vm"); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("a Get after Remove: %v", err)
	}
	// The supervisor and the watcher are children of this process.
	h.Await("the end of every child, without a zombie", func() bool {
		return !slices.ContainsFunc(processes, func(p vmtest.Process) bool {
			return p.Status("PPid") == strconv.Itoa(os.Getpid())
		})
	})
}
