package webhook

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// secretReaders has the VM db and the Ready snapshot s, both with the Secret password. A user's name lists the Secrets
// that the user may get, or is "all".
type secretReaders struct{ client.Client }

func (secretReaders) Create(_ context.Context, o client.Object, _ ...client.CreateOption) error {
	r := o.(*authorizationv1.SubjectAccessReview)
	what := r.Spec.ResourceAttributes
	r.Status.Allowed = what.Namespace == "a" && what.Verb == "get" && what.Resource == "secrets" &&
		(r.Spec.User == "all" || slices.Contains(strings.Fields(r.Spec.User), what.Name) ||
			r.Spec.User == "controller" && what.Name == "repo")
	return nil
}

func (secretReaders) Get(_ context.Context, key client.ObjectKey, o client.Object, _ ...client.GetOption) error {
	if vm, ok := o.(*v1.VirtualMachine); ok && key.Name == "db" {
		vm.Spec.Disks = []v1.Disk{{Secret: &corev1.SecretVolumeSource{SecretName: "password"}}}
	} else if s, ok := o.(*v1.VirtualMachineSnapshot); ok && key.Name == "s" {
		s.Spec.Repository, s.Status.Phase, s.Status.Secrets = "repo", v1.SnapshotReady, []string{"password"}
	} else {
		return apierrors.NewNotFound(corev1.Resource("any"), key.Name)
	}
	return nil
}

func TestSnapshotsNeedTheRightToReadTheirSecrets(t *testing.T) {
	snapshot := func(metadata, spec string) []byte {
		return fmt.Appendf(nil, `{"metadata":{%s"name":"s"},"spec":{"repository":"repo",%s}}`, metadata, spec)
	}
	const (
		disk      = `"disks":[{"name":"d","mountPath":"/d","secret":{"secretName":"password"}}],`
		importing = `"disks":[{"name":"d","mountPath":"/d","persistentVolumeClaim":{"claimName":"new"},` +
			`"importFrom":{"claimName":"old"}}],`
		deleting = `"deletionTimestamp":"2030-01-01T00:00:00Z",`
	)
	var (
		taken, adopted = snapshot("", `"vmName":"db"`), snapshot("", `"backupName":"b"`)
		backedUp       = vmWithSpec(disk + `"backup":{"schedule":"@daily","repository":"repo"},`)
		restored       = vmWithSpec(`"restoreFrom":{"snapshot":"s"},`)
	)
	withEnv := func(vm []byte, env, secret string) []byte {
		return bytes.Replace(vm, []byte(`"guest":{`), fmt.Appendf(nil, `"guest":{`+env, secret), 1)
	}
	const (
		valueFrom = `"env":[{"name":"A","valueFrom":{"secretKeyRef":{"name":%q,"key":"k","optional":true}}}],`
		envFrom   = `"envFrom":[{"secretRef":{"name":%q}}],`
	)
	for i, c := range []struct {
		user        string
		object, old []byte
		want        string
	}{
		{"password repo", taken, nil, ""},
		{"repo", taken, nil, "may not get Secret password"},
		{"password", taken, nil, "may not get Secret repo"},
		{"controller", taken, nil, ""},
		{"password repo", snapshot("", `"vmName":"later"`), nil, "because VM later does not exist"},
		{"all", snapshot("", `"vmName":"later"`), nil, ""},
		{"repo", adopted, nil, ""},
		{"password", adopted, nil, "may not get Secret repo"},
		{"nobody", snapshot("", `"backupName":"b","deletionPolicy":"Delete"`), adopted, "may not get Secret repo"},
		{"nobody", snapshot(deleting, `"vmName":"db","deletionPolicy":"Retain"`), taken, ""},
		{"nobody", snapshot(deleting, `"vmName":"db"`), taken, ""},
		{"all", snapshot(deleting, `"backupName":"other"`), adopted, "fixed after creation"},
		{"nobody", snapshot(`"labels":{"vm.neon.tech/backup-of":"1"},`, `"vmName":"db"`), taken, "may not get Secret repo"},

		{"nobody", vmWithSpec(disk), nil, ""},
		{"password", vmWithSpec(strings.Replace(disk, "password", "repo", 1)), nil, "may not get Secret repo"},
		{"repo", vmWithSpec(strings.Replace(disk, "password", "repo", 1)), nil, ""},
		{"all", vmWithSpec(importing + `"restoreFrom":{"snapshot":"s"},`), nil, "restoreFrom fills the volumes"},
		{"nobody", withEnv(vmWithSpec(""), valueFrom, "password"), nil, ""},
		{"nobody", withEnv(vmWithSpec(""), valueFrom, "repo"), nil, "spec.guest.env[0].valueFrom: Forbidden"},
		{"nobody", withEnv(vmWithSpec(""), envFrom, "repo"), nil, "may not get Secret repo"},
		{"all", withEnv(vmWithSpec(""), envFrom, "repo"), vmWithSpec(""), "fixed after creation"},
		{"password repo", withEnv(backedUp, envFrom, "other"), nil, "may not get Secret other"},
		{"password repo", backedUp, nil, ""},
		{"repo", backedUp, vmWithSpec(disk), "may not get Secret password"},
		{"password", backedUp, nil, "may not get Secret repo"},
		{"nobody", backedUp, backedUp, ""},
		{"all", vmWithSpec(`"backup":{"schedule":"@daily","repository":"s3://b"},`), nil, "the name of a Secret"},
		{"password repo", restored, nil, ""},
		{"repo", restored, nil, "may not get Secret password"},
		{"password", vmWithSpec(`"restoreFrom":{"snapshot":"s","requestID":"1"},`), vmWithSpec(""), "not get Secret repo"},
		{"nobody", restored, restored, ""},
		{"nobody", vmWithSpec(`"restoreFrom":{"snapshot":"s","requestID":"2"},`), restored, "may not get Secret"},
		{"password repo", vmWithSpec(`"restoreFrom":{"snapshot":"later"},`), nil, "because snapshot later is not ready"},
	} {
		r := request(c.object, c.old)
		r.Namespace, r.UserInfo.Username = "a", c.user
		if !strings.Contains(string(c.object), `"guest"`) {
			r.Kind.Kind = v1.KindVirtualMachineSnapshot
		}
		got := validator{Client: secretReaders{}, Controller: "controller"}.validate(t.Context(), r)
		if got.Allowed != (c.want == "") || !strings.Contains(got.Result.Message, c.want) {
			t.Errorf("case %d: got %q, want %q", i, got.Result.Message, c.want)
		}
	}
}
