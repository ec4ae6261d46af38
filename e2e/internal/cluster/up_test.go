//go:build e2e

package cluster

import (
	"errors"
	"os/exec"
	"strings"
	"testing"
)

func TestClusterLifecycle(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	output := func(cmd *exec.Cmd) string {
		t.Helper()
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v: %s", cmd, err, out)
		}
		return string(out)
	}
	t.Cleanup(func() { must(Remove(dir)) })

	abandoned, err := Up(ctx, dir, t.Output(), Options{})
	must(err)
	_, err = Up(ctx, dir, t.Output(), Options{})
	must(err)
	if abandoned.alive("cp") {
		t.Error("the earlier cluster in the directory is still running")
	}
	c, err := Open(dir)
	must(err)

	output(c.Kubectl(ctx, "run", "pod", "--image="+BusyboxImage, "--", "sleep", "600"))
	output(c.Kubectl(ctx, "wait", "--for=condition=Ready", "--timeout=2m", "pod/pod"))
	output(c.Kubectl(ctx, "exec", "pod", "--", "sh", "-c", "nc -w 30 $KUBERNETES_SERVICE_HOST 443 -e true"))
	if addresses := output(c.Kubectl(ctx, "exec", "pod", "--", "ip", "address", "show",
		"eth0")); strings.Contains(addresses, "inet6") {
		t.Errorf("the pod has an IPv6 address:\n%s", addresses)
	}
	output(c.Helm(ctx, "list"))
	for _, m := range c.machines() {
		if routes := output(c.Command(ctx, m.name, "ip", "route")); strings.Contains(routes, "default") {
			t.Errorf("%s has a default route:\n%s", m.name, routes)
		}
	}

	must(c.KillNode("n2"))
	if c.Command(ctx, "n2", "true").Run() == nil {
		t.Error("a command ran on a dead node")
	}
	output(c.Command(ctx, "n1", "true"))

	must(c.Down())
	if left := c.cgroup().tree(); len(left) > 0 || exists(dir) {
		t.Errorf("cgroups left: %q; directory left: %t", left, exists(dir))
	}
	if _, err := Open(dir); !errors.Is(err, ErrNotUp) {
		t.Errorf("Open after Down: got %v, want ErrNotUp", err)
	}
}
