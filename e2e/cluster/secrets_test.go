//go:build e2e

package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const withFiles = `
  extraNetwork: {enable: true}
  disks:
    - {name: secret, mountPath: /secret, watch: true, secret: {secretName: files}}
    - {name: config, mountPath: /config, watch: true,
        configMap: {name: files, items: [{key: a, path: a}, {key: b, path: b}]}}
    - {name: scratch, mountPath: /scratch, emptyDisk: {size: 1Gi}}`

// withVariables replaces the key rootDisk of a manifest.
const withVariables = `    envFrom:
      - {prefix: APP_, configMapRef: {name: files}}
      - {secretRef: {name: absent, optional: true}}
    env:
      - {name: PASSWORD, valueFrom: {secretKeyRef: {name: files, key: password}}}
      - {name: LATE, valueFrom: {secretKeyRef: {name: late, key: needed}}}
      - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
    rootDisk:`

func TestAVMKeepsItsFilesAndLeavesUserSecretsAlone(t *testing.T) {
	s := newParallelNamespace(t)
	s.kubectl("create", "secret", "generic", "ssh-neonvm-web", "--from-literal=key=theirs")
	s.kubectl("create", "secret", "generic", "files", "--from-literal=password=first")
	s.kubectl("create", "configmap", "files", "--from-literal=a=1", "--from-literal=b=2")
	s.kubectl("create", "secret", "generic", "late", "--from-literal=other=x")
	s.apply(strings.Replace(smallVM("web", lowCPURequest+withFiles), "    rootDisk:", withVariables, 1))
	s.awaitCondition("web", v1.ConditionAvailable, "FailedMount", "the environment needs Secret/late")
	s.kubectl("patch", "secret", "late", "-p", `{"stringData":{"needed":"hunter2"}}`)
	vm := s.awaitSettled("web")
	const variables = "echo $PASSWORD $APP_a $APP_b $LATE $NAMESPACE"
	vmtest.Equal(t, "the variables", s.sh("web", variables), "first 1 2 hunter2 "+vm.Namespace)
	if strings.Contains(s.kubectl("get", "neonvm,pods,events", "-o", "yaml"), "hunter2") {
		t.Error("the value of a Secret is in another object")
	}
	_, err := s.try("", "delete", "crd", "virtualmachines.vm.neon.tech", "--dry-run=server")
	s.wantContains("the answer to deleting the CRD", fmt.Sprint(err), "uninstall Bellows first")
	var theirs corev1.Secret
	s.get("ssh-neonvm-web", &theirs)
	vmtest.Equal(t, "the Secret that was there first", string(theirs.Data["key"]), "theirs")
	vmtest.Equal(t, "the pod's ephemeral storage",
		s.onlyPod("web").Spec.Containers[0].Resources.Requests.StorageEphemeral().String(), "2176Mi")
	t.Run("opens only its ports", func(t *testing.T) {
		wantOnlyDeclaredPorts(s.with(t), vm.Status.ExtraNetIP)
	})

	s.kubectl("delete", "secret", "files")
	s.kubectl("patch", "configmap", "files", "-p", `{"data":{"a":"changed","b":null}}`)
	s.bellows("migrate", "web", "--timeout=2m")
	const files = "cat /secret/password /config/a /config/b"
	vmtest.Equal(t, "the files after a migration", s.sh("web", files), "first12")
	vmtest.Equal(t, "the variables after a migration", s.sh("web", variables), "first 1 2 hunter2 "+vm.Namespace)

	s.kubectl("create", "secret", "generic", "files", "--from-literal=password=second")
	nudges := 0
	s.await("the new Secret", func() bool {
		// Changing the pod triggers the kubelet's sync.
		nudges++
		s.kubectl("annotate", "--overwrite", "neonvm", "web", fmt.Sprint("nudge=", nudges))
		return s.sh("web", files) == "second12"
	})

	s.kubectl("patch", "configmap", "files", "-p", `{"data":{"b":"3"}}`)
	moved := s.awaitSettled("web").Status.PodName
	s.kubectl("delete", "pod", moved, "--wait=false")
	s.awaitVM("web", "a new pod", func(vm *v1.VirtualMachine) bool {
		return vm.Status.PodName != "" && vm.Status.PodName != moved
	})
	s.awaitSettled("web")
	vmtest.Equal(t, "the variables after a restart", s.sh("web", variables), "second changed 3 hunter2 "+vm.Namespace)
}

func wantOnlyDeclaredPorts(s *namespace, address string) {
	answers := func(port string) bool {
		_, err := cluster.Output(s.cluster.Command(s.ctx, "n1", "curl", "--noproxy", "*", "-sSm2", address+":"+port))
		return err == nil
	}
	s.await("the declared port", func() bool { return answers("80") })
	s.sh("web", "httpd -p 81 -h /www")
	vmtest.Equal(s.T, "whether an undeclared port answers", answers("81"), false)
	_, err := s.try("", "annotate", "neonvm", "web", "vm.neon.tech/overlay-ports=eighty-one")
	s.wantContains("the refusal", fmt.Sprint(err), `"eighty-one" is not a port`)
	s.kubectl("annotate", "--overwrite", "neonvm", "web", "vm.neon.tech/overlay-ports=81")
	s.await("the port to open", func() bool { return answers("81") })
}
