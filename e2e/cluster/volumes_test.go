//go:build e2e

package cluster_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// hostPathSource returns a volume's source that both nodes have, as they see the host's files.
func hostPathSource(t *testing.T) string { return fmt.Sprintf("hostPath: {path: %q}", t.TempDir()) }

// loopDeviceSource returns a volume's source that is a block device, or "" if the host has none to give.
func loopDeviceSource(t *testing.T) string {
	file := filepath.Join(t.TempDir(), "device")
	if err := os.WriteFile(file, make([]byte, 32<<20), 0o600); err != nil {
		t.Fatal(err)
	}
	device, err := cluster.Output(exec.Command("losetup", "--find", "--show", file))
	if err != nil {
		t.Logf("a claim in Block mode is not tested: %v", err)
		return ""
	}
	t.Cleanup(func() {
		// A kubelet holds a device that is in use with a loop device on top.
		above, _ := cluster.Output(exec.Command("losetup", "--associated", device, "--noheadings", "--output", "NAME"))
		for _, d := range append(strings.Fields(above), device) {
			if _, err := cluster.Output(exec.Command("losetup", "--detach", d)); err != nil && d == device {
				t.Error(err)
			}
		}
	})
	return fmt.Sprintf("local: {path: %s}, nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: "+
		"kubernetes.io/hostname, operator: Exists}]}]}}", device)
}

// claim creates a claim of 256Mi, and a volume for it.
func (s *namespace) claim(name, access, mode, source string) {
	s.Helper()
	s.apply(fmt.Sprintf(`
{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s-%[2]s}, spec: {accessModes: [%[3]s], volumeMode: %[4]s,
  capacity: {storage: 256Mi}, claimRef: {namespace: %[1]s, name: %[2]s}, %[5]s}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %[2]s}, spec: {accessModes: [%[3]s], volumeMode: %[4]s,
  resources: {requests: {storage: 256Mi}}, volumeName: %[1]s-%[2]s}}`, s.name, name, access, mode, source))
}

// awaitCondition waits until a VM's condition has a reason, and a message with that part.
func (s *namespace) awaitCondition(vm, kind, reason, part string) {
	s.Helper()
	s.awaitVM(vm, fmt.Sprint(kind, " to be ", reason, ": ", part), func(o *v1.VirtualMachine) bool {
		for _, c := range o.Status.Conditions {
			if c.Type == kind && c.Reason == reason && strings.Contains(c.Message, part) {
				return true
			}
		}
		return false
	})
}
