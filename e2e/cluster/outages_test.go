//go:build e2e && long

package cluster_test

import (
	"context"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

func TestAVMOutlastsItsKubelet(t *testing.T) {
	s := newNamespace(t)
	s.apply(smallVM("web", "  nodeSelector: {kubernetes.io/hostname: n2}"))
	s.awaitSettled("web")
	boot := s.sh("web", vmtest.BootID)
	s.kubectl("run", "ordinary", "--image="+cluster.BusyboxImage, `--overrides={"spec":{"nodeName":"n2"}}`,
		"--", "sleep", "9999")
	// Both get a limit such as Kubernetes sets, but of seconds. The VM's is up first.
	for pod, seconds := range map[string]int{s.onlyPod("web").Name: 1, "ordinary": 5} {
		limit := fmt.Sprintf(`{"op":"add","path":"/spec/tolerations/%%d/tolerationSeconds","value":%d}`, seconds)
		s.kubectl("patch", "pod", pod, "--type=json", "-p", "["+fmt.Sprintf(limit, 0)+","+fmt.Sprintf(limit, 1)+"]")
	}

	signal := func(name string) {
		vmtest.Must(cluster.Output(s.cluster.Command(context.Background(), "n2", "sh", "-c",
			"kill -"+name+" $(busybox pidof kubelet)")))(t)
	}
	signal("STOP")
	t.Cleanup(func() { signal("CONT") })
	s.await("the ordinary pod's eviction", func() bool {
		var pod corev1.Pod
		return s.get("ordinary", &pod) && pod.DeletionTimestamp != nil
	})
	signal("CONT")
	s.kubectl("wait", "--for=delete", "pod/ordinary", "--timeout=3m")
	s.kubectl("wait", "--for=condition=Ready", "node/n2", "--timeout=3m")
	vmtest.Equal(t, "restarts", s.awaitSettled("web").Status.RestartCount, 0)
	vmtest.Equal(t, "the guest's boot", s.sh("web", vmtest.BootID), boot)
}

func TestAVMOutlastsAnUninstall(t *testing.T) {
	s := newNamespace(t)
	s.apply(smallVM("web", "  extraNetwork: {enable: true}"))
	address := s.awaitSettled("web").Status.ExtraNetIP
	boot := s.sh("web", vmtest.BootID)
	for _, uninstall := range []func(){
		func() {
			s.kubectl("delete", "-n", cluster.Namespace, "-f", "../../deploy/install.yaml", "--cascade=foreground")
		},
		func() {
			vmtest.Must(cluster.Output(s.cluster.Helm(s.ctx, "uninstall", "bellows", "-n", cluster.Namespace)))(t)
			s.kubectl("delete", "namespace", cluster.Namespace)
		},
	} {
		uninstall()
		vmtest.Equal(t, "the guest's boot with no Bellows", s.sh("web", vmtest.BootID), boot)
		vmtest.Must(0, s.cluster.Upgrade(s.ctx, serialValues...))(t)
		s.bellows("migrate", "web")
		vmtest.Equal(t, "the guest's boot", s.sh("web", vmtest.BootID), boot)
		for _, node := range []string{"n1", "n2"} {
			s.await("the overlay to lead there from "+node, func() bool {
				out, _ := cluster.Output(s.cluster.Command(s.ctx, node, "curl", "--noproxy", "*", "-sSm2", address))
				return out == "hello"
			})
		}
	}
}
