package rollout

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// world is a namespace and a clock. Nothing is kept between decisions but the objects, as if
// the controller were restarted each time.
type world struct {
	testing.TB
	namespace
	now, again time.Time
	events     []string
}

func newWorld(t testing.TB, vms int, mode v1.PolicyMode) *world {
	w := &world{TB: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	w.recommended = map[string]*v1.RecommendedSizes{}
	w.addVMs(vms)
	w.addPolicy("p", mode)
	return w
}

func (w *world) addVMs(n int) {
	for range n {
		name := fmt.Sprint("vm", len(w.vms))
		vm := v1.VirtualMachine{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: "ns", Name: name, UID: types.UID(name), Labels: map[string]string{"tier": "db"},
			},
		}
		g := &vm.Spec.Guest
		g.CPUs.Min, g.CPUs.Use, g.CPUs.Max = 250, 2000, 4000
		g.MemorySlots.Min, g.MemorySlots.Use, g.MemorySlots.Max = 1, 4, 8
		vm.Default()
		vm.Status.Phase = v1.Running
		w.vms = append(w.vms, vm)
	}
}

func (w *world) addPolicy(name string, mode v1.PolicyMode) {
	w.policies = append(w.policies, v1.ScalingPolicy{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(w.now),
		},
		Spec: v1.ScalingPolicySpec{
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"tier": "db"}}, Mode: mode,
		},
	})
}

func (w *world) spec() *v1.ScalingPolicySpec { return &w.policies[0].Spec }

func size(cpus v1.CPU, memory string) v1.Size {
	return v1.Size{CPUs: cpus, Memory: resource.MustParse(memory)}
}

func (w *world) recommend(start v1.Size, c v1.Confidence) {
	w.recommended["vm0"] = &v1.RecommendedSizes{Start: start, Confidence: c}
}

// stored returns a value as the API server would give it back.
func stored[T any](w *world, value T) (back T) {
	text, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(text, &back)
	}
	if err != nil {
		w.Fatal(err)
	}
	return back
}

// after lets time pass, and then decides until there is nothing to write.
func (w *world) after(d time.Duration) {
	w.Helper()
	w.now = w.now.Add(d)
	for range 4 {
		cached := (&v1.VirtualMachineList{Items: w.vms}).DeepCopy().Items
		p := decide(w.namespace, w.now)
		if !reflect.DeepEqual(cached, w.vms) {
			w.Fatal("the decision changed the cache")
		}
		w.again = p.requeueAt
		if len(p.policies)+len(p.vms) == 0 {
			return
		}
		for _, write := range p.policies {
			write.policy.Status, w.events = write.status, append(w.events, write.event.Reason)
		}
		for _, write := range p.vms {
			write.vm.Status.Policy, w.events = stored(w, write.applied), append(w.events, write.event.Reason)
		}
	}
	w.Fatal("the writes do not end")
}

// scaling returns the VMs that scale themselves.
func (w *world) scaling() (found []*v1.VirtualMachine) {
	for i := range w.vms {
		if w.vms[i].AutoscalingSettings() != nil {
			found = append(found, &w.vms[i])
		}
	}
	return found
}

func (w *world) want(phase v1.PolicyPhase, scaling int) {
	w.Helper()
	if s := w.policies[0].Status; s.Phase != phase || len(w.scaling()) != scaling {
		w.Fatalf("want %s with %d VMs scaling, got %d and %+v", phase, scaling, len(w.scaling()), s)
	}
}

func (w *world) wantAgainIn(d time.Duration) {
	w.Helper()
	if got := w.again.Sub(w.now); got != d {
		w.Fatalf("looks again in %s, want %s", got, d)
	}
}

func (w *world) wantEvents(reason string, n int) {
	w.Helper()
	if got := len(slices.DeleteFunc(slices.Clone(w.events), func(r string) bool { return r != reason })); got != n {
		w.Fatalf("got %d events %s, want %d", got, reason, n)
	}
}

func (w *world) wantFirstVM(own v1.Size, message string) {
	w.Helper()
	if vm := &w.vms[0]; !vm.OwnSize().Equal(own) || !strings.Contains(vm.Status.Policy.Message, message) {
		w.Fatalf("want %v and %q, got %v and %q", own, message, vm.OwnSize(), vm.Status.Policy.Message)
	}
}
