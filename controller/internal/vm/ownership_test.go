package vm

import (
	"context"
	"errors"
	"slices"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/bellows-vm/bellows/controller/internal/ipam"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func (w *world) usersSecret(name string) *corev1.Secret {
	s := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: name}, Data: map[string][]byte{"key": []byte("theirs")},
	}
	w.must(w.api.Create(w.Context(), s))
	return s
}

func mountsSecret(p *corev1.Pod, name string) bool {
	return slices.ContainsFunc(p.Spec.Volumes, func(v corev1.Volume) bool {
		return v.Secret != nil && v.Secret.SecretName == name
	})
}

func TestAUsersSecretIsNotReplacedByAnSSHKey(t *testing.T) {
	w := newWorld(t)
	theirs := w.usersSecret("ssh-neonvm-db")
	w.scheduled(v1.VirtualMachineSpec{})
	w.must(w.api.Get(t.Context(), client.ObjectKeyFromObject(theirs), theirs))
	w.equal(string(theirs.Data["key"]), "theirs")
	w.sshKey()
	w.equal(mountsSecret(w.onlyPod(), w.vm().Status.SSHSecretName), true)
}

func TestAConflictDoesNotCostAnSSHKeyItsUsualName(t *testing.T) {
	w := newWorld(t)
	w.createVM(v1.VirtualMachineSpec{})
	w.catchUp()
	vm := w.vm()
	vm.Labels = map[string]string{"changed": "yes"}
	w.must(w.api.Update(t.Context(), vm))
	w.pass()
	w.settle()
	w.equal(w.vm().Status.SSHSecretName, "ssh-neonvm-db")
}

func TestCertManagerIsNotToldToOverwriteAUsersSecret(t *testing.T) {
	w := newWorld(t)
	theirs := w.usersSecret("tls-neonvm-db")
	w.scheduled(v1.VirtualMachineSpec{TLS: &v1.TLS{CertificateIssuer: "ca"}})
	c := &unstructured.Unstructured{}
	c.SetGroupVersionKind(certificateKind)
	w.must(w.api.Get(t.Context(), client.ObjectKeyFromObject(theirs), c))
	name, _, _ := unstructured.NestedString(c.Object, "spec", "secretName")
	w.equal(name, "tls-neonvm-db-"+string(w.vm().UID))
	w.equal(w.vm().Status.TLSSecretName, name)
	w.equal(mountsSecret(w.onlyPod(), name), true)
}

func TestACertificateThatIsMadeAgainKeepsItsSecret(t *testing.T) {
	w := newWorld(t)
	w.scheduled(v1.VirtualMachineSpec{TLS: &v1.TLS{CertificateIssuer: "ca"}})
	issued := client.ObjectKeyFromObject(w.usersSecret("tls-neonvm-db"))
	c := &unstructured.Unstructured{}
	c.SetGroupVersionKind(certificateKind)
	w.must(w.api.Get(t.Context(), issued, c))
	w.must(w.api.Delete(t.Context(), c))
	w.settle()
	w.must(w.api.Get(t.Context(), issued, c))
	name, _, _ := unstructured.NestedString(c.Object, "spec", "secretName")
	w.equal(mountsSecret(w.onlyPod(), name), true)
}

func TestNoPodIsMadeBeforeItsCertificatesSecretIsNamed(t *testing.T) {
	w := newWorld(t)
	w.usersSecret("tls-neonvm-db")
	w.reconciler.Live = interceptor.NewClient(w.api, interceptor.Funcs{
		Get: func(
			ctx context.Context, c client.WithWatch, key client.ObjectKey, o client.Object, _ ...client.GetOption,
		) error {
			if o.GetObjectKind().GroupVersionKind() == certificateKind {
				return errors.New("cert-manager's webhook is down")
			}
			return c.Get(ctx, key, o)
		},
	})
	w.createVM(v1.VirtualMachineSpec{TLS: &v1.TLS{CertificateIssuer: "ca"}})
	w.settle()
	w.equal(len(w.pods()), 0)
	w.restart()
	w.settle()
	w.equal(mountsSecret(w.onlyPod(), "tls-neonvm-db-"+string(w.vm().UID)), true)
}

func (w *world) onlyLease() *coordinationv1.Lease {
	w.Helper()
	var l coordinationv1.LeaseList
	w.must(w.api.List(w.Context(), &l, client.MatchingLabels{ipam.Label: string(w.vm().UID)}))
	w.equal(len(l.Items), 1)
	w.equal(ipam.AddressOf(&l.Items[0]).String(), w.vm().Status.ExtraNetIP)
	return &l.Items[0]
}

func TestALostLeaseIsTakenAgain(t *testing.T) {
	w := newWorld(t)
	w.scheduled(v1.VirtualMachineSpec{ExtraNetwork: &v1.ExtraNetwork{Enable: true}})
	first := w.onlyLease()
	w.must(w.api.Delete(t.Context(), first))
	w.settle()
	w.equal(w.onlyLease().Name, first.Name)
}

func TestAVMWhoseAddressHasGoneToAnotherBootsWithANewOne(t *testing.T) {
	w := newWorld(t)
	w.scheduled(v1.VirtualMachineSpec{ExtraNetwork: &v1.ExtraNetwork{Enable: true}})
	taken := w.onlyLease()
	taken.Labels[ipam.Label], taken.Annotations["vm.neon.tech/holder-name"] = "other", "other"
	w.must(w.api.Update(t.Context(), taken))
	w.step()
	w.equal(w.vm().Status.ExtraNetIP, ipam.AddressOf(taken).String())

	w.fail(w.onlyPod())
	w.step()
	w.editStatus(func(s *v1.VirtualMachineStatus) { s.Backoff = nil })
	w.settle()
	w.equal(w.onlyLease().Name != taken.Name, true)
	w.onlyPod()
}
