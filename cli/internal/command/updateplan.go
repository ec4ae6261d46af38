package command

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// planUpdate returns what a VM becomes by a manifest's, and the fields that this changes. It
// fails with every field that cannot change.
func planUpdate(old, wanted *v1.VirtualMachine) (next *v1.VirtualMachine, changed []string, err error) {
	next, problems := withHostsPart(old, wanted)
	invalid := slices.Concat(next.ValidateUpdate(old), next.Unsupported(), needsCluster(&next.Spec))
	named := sets.New[string]()
	for _, f := range changedFields("spec", nil, reflect.ValueOf(old.Spec), reflect.ValueOf(next.Spec)) {
		changed = append(changed, f.path)
		refused := false
		for _, e := range invalid {
			if strings.HasPrefix(f.path, e.Field+".") || f.path == e.Field {
				refused = true
				named.Insert(e.Field)
				problems = append(problems, fmt.Errorf("%s: %s", f.path, e.ErrorBody()))
			}
		}
		if !refused && !old.Status.Phase.Ended() && f.needsBoot(old, next) {
			problems = append(problems, fmt.Errorf("%s: is read at boot: stop the VM to change it", f.path))
		}
	}
	for _, e := range invalid {
		if !named.Has(e.Field) {
			problems = append(problems, e)
		}
	}
	if !maps.Equal(old.Labels, next.Labels) {
		changed = append(changed, "metadata.labels")
	}
	if !maps.Equal(old.Annotations, next.Annotations) {
		changed = append(changed, "metadata.annotations")
	}
	return next, changed, errors.Join(problems...)
}

// withHostsPart returns a manifest's VM with what run, start, suspend and resume have added to it.
func withHostsPart(old, wanted *v1.VirtualMachine) (next *v1.VirtualMachine, problems []error) {
	next = old.DeepCopy()
	_ = supervisor.ReplacementBy(wanted).Apply(next) // It cannot fail.
	has, _ := hostOptionsOf(old)
	asked, err := hostOptionsOf(wanted)
	if err != nil {
		problems = append(problems, err)
	}
	for key, same := range map[string]bool{
		store.PublishAnnotation:  sets.New(has.publish...).Equal(sets.New(asked.publish...)),
		store.OutboundAnnotation: has.outbound == asked.outbound,
	} {
		if _, given := wanted.Annotations[key]; given && !same && err == nil {
			problems = append(problems,
				fmt.Errorf("metadata.annotations[%s]: is set by run, and for ports also by start --publish", key))
		}
		delete(next.Annotations, key)
		if value, set := old.Annotations[key]; set {
			metav1.SetMetaDataAnnotation(&next.ObjectMeta, key, value)
		}
	}

	g, was := &next.Spec.Guest, &old.Spec.Guest
	publications(g, has.publish)
	if sets.New(g.Ports...).Equal(sets.New(was.Ports...)) {
		g.Ports = was.Ports
	}
	// That is the least size.
	if g.RootDisk.Size.Cmp(was.RootDisk.Size) < 0 {
		g.RootDisk.Size = was.RootDisk.Size
	}
	for _, d := range old.Spec.Disks {
		if store.IsImageVolume(d) && !slices.ContainsFunc(next.Spec.Disks, func(o v1.Disk) bool { return o.Name == d.Name }) {
			next.Spec.Disks = append(next.Spec.Disks, d)
		}
	}
	forgetPastRequest(next, wanted)
	if s := old.Spec.Sleep; s != nil && (next.Spec.Sleep == nil || next.Spec.Sleep.Request == "") {
		next.Spec.Sleep = cmp.Or(next.Spec.Sleep, &v1.Sleep{})
		next.Spec.Sleep.Request, next.Spec.Sleep.RequestID = s.Request, s.RequestID
	}
	return next, problems
}

// specField is a field of a VM's spec.
type specField struct {
	path  string
	index []int
}

// changedFields compares two structs. It looks into their own structs, but not into pointers and lists.
func changedFields(path string, index []int, before, after reflect.Value) (changed []specField) {
	for i := range before.NumField() {
		field := before.Type().Field(i)
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		f := specField{path + "." + name, append(slices.Clone(index), i)}
		if field.Type.Kind() == reflect.Struct && field.Type.PkgPath() == before.Type().PkgPath() {
			changed = append(changed, changedFields(f.path, f.index, before.Field(i), after.Field(i))...)
		} else if !equality.Semantic.DeepEqual(before.Field(i).Interface(), after.Field(i).Interface()) {
			changed = append(changed, f)
		}
	}
	return changed
}

// needsBoot reports whether the field's change gives another machine, which a runner builds only once.
func (f specField) needsBoot(old, next *v1.VirtualMachine) bool {
	trial := old.DeepCopy()
	reflect.ValueOf(&trial.Spec).Elem().FieldByIndex(f.index).Set(reflect.ValueOf(next.Spec).FieldByIndex(f.index))
	return !reflect.DeepEqual(translate.Desired(trial).Machine, translate.Desired(old).Machine)
}
