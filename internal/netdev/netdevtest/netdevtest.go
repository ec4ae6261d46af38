// Package netdevtest runs tests that change the network.
package netdevtest

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
)

// InOwnNamespace reports whether the test has a network namespace of its own. If not, it has run the test again in a
// process that has, and the caller must return.
func InOwnNamespace(t *testing.T) bool {
	const marker = "BELLOWS_TEST_IN_NAMESPACE"
	if os.Getenv(marker) != "" {
		return true
	}
	cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}
