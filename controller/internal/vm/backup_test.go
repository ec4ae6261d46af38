package vm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestABackupSchedule(t *testing.T) {
	in := runningVM()
	in.vm.Spec.Backup = &v1.Backup{Schedule: "@hourly", Keep: 2}
	end := func(phase v1.SnapshotPhase) edit {
		return func(in *input) { in.snapshots[len(in.snapshots)-1].Status.Phase = phase }
	}
	at := func(hours float64) edit { return after(time.Duration(hours * float64(time.Hour))) }
	runnerIs := func(phase runnerapi.Phase) edit { return func(in *input) { in.current.Observed.Phase = phase } }
	refusal := func(p *runnerapi.Problem) edit { return func(in *input) { in.refused.backup = p } }
	hour := func(b *v1.VirtualMachineSnapshot) string { return strings.Split(b.Name, "-")[2][:2] }
	for i, step := range []struct {
		edit
		want string
	}{
		{at(0.5), "next 01"},
		{at(1), "create 01 next 02"},
		{end(v1.SnapshotReady), "next 02"},
		{at(4.5), "create 04 next 05"},
		{at(6), ""},
		{end(v1.SnapshotReady), "create 06 next 07"},
		{end(v1.SnapshotFailed), "next 07 failed"},
		{at(7), "create 07 next 08 failed"},
		{end(v1.SnapshotFailed), "expire 06 next 08 failed"},
		{at(8), "create 08 next 09 failed"},
		{end(v1.SnapshotReady), "expire 07 expire 01 next 09"},
		{runnerIs(runnerapi.Booting), "next 09"},
		{at(10), ""},
		{runnerIs(runnerapi.Running), "create 10 next 11"},
		{func(in *input) { in.vm.Spec.Backup.Repository = "new" }, "next 11"},
		{end(v1.SnapshotReady), "next 11"},
		{refusal(&runnerapi.Problem{Reason: "Quota"}), "next 11 failed"},
		{at(11), "next 11 failed"},
		{refusal(nil), "create 11 next 12"},
		{end(v1.SnapshotReady), "next 12"},
		{func(in *input) { in.vm.UID, in.vm.Spec.Backup = "successor", &v1.Backup{Schedule: "@daily", Keep: 1} }, "next 00"},
	} {
		step.edit(in)
		p := makePlan(in)
		var got []string
		for _, b := range p.expireBackups {
			got = append(got, "expire", hour(b))
		}
		in.vm = p.updated
		in.snapshots = slices.DeleteFunc(slices.Clone(in.snapshots), func(s v1.VirtualMachineSnapshot) bool {
			return slices.ContainsFunc(p.expireBackups, func(b *v1.VirtualMachineSnapshot) bool { return b.Name == s.Name })
		})
		if b := p.createBackup; b != nil {
			got, in.snapshots = append(got, "create", hour(b)), append(in.snapshots, *b)
		}
		if !p.requeueAt.IsZero() {
			got = append(got, "next", p.requeueAt.Format("15"))
		}
		if meta.FindStatusCondition(in.vm.Status.Conditions, v1.ConditionBackupFailed) != nil {
			got = append(got, "failed")
		}
		if got := strings.Join(got, " "); got != step.want {
			t.Fatalf("step %d: got %q, want %q", i, got, step.want)
		}
	}
}

func TestABackupThatCannotProceedIsReported(t *testing.T) {
	for _, c := range []struct {
		reason string
		age    time.Duration
		want   string
	}{
		{v1.ReasonQueued, time.Minute, ""}, {v1.ReasonQueued, time.Hour, v1.ReasonBackupOverdue},
		{v1.ReasonSecretRefused, 0, v1.ReasonSecretRefused},
	} {
		in := runningVM()
		in.vm.Spec.Backup = &v1.Backup{Schedule: "@daily", Keep: 2}
		in.snapshots = []v1.VirtualMachineSnapshot{{
			ObjectMeta: metav1.ObjectMeta{
				CreationTimestamp: in.now, Labels: map[string]string{v1.BackupOfLabel: string(in.vm.UID)},
			},
			Status: v1.VirtualMachineSnapshotStatus{Phase: v1.SnapshotPending, Reason: c.reason},
		}}
		after(c.age)(in)
		got := meta.FindStatusCondition(makePlan(in).updated.Status.Conditions, v1.ConditionBackupFailed)
		if cmp.Or(got, &metav1.Condition{}).Reason != c.want {
			t.Errorf("%s for %s gives %v", c.reason, c.age, got)
		}
	}
}

func TestAnExpiredBackupLosesItsDataAndAnIdleScheduleWritesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.scheduled(v1.VirtualMachineSpec{Backup: &v1.Backup{Schedule: "@daily", Keep: 1}})
		w.editStatus(func(s *v1.VirtualMachineStatus) { s.Phase = v1.Running })
		var all v1.VirtualMachineSnapshotList
		for range 2 {
			time.Sleep(24 * time.Hour)
			w.catchUp()
			w.pass()
			w.restart()
			w.pass()
			w.settle()
			w.must(w.api.List(t.Context(), &all))
			newest := &all.Items[len(all.Items)-1]
			newest.Finalizers, newest.Status.Phase = []string{"test/data"}, v1.SnapshotReady
			w.must(w.api.Update(t.Context(), newest))
			w.settle()
		}
		w.must(w.api.List(t.Context(), &all))
		var got string
		for _, b := range all.Items {
			got += fmt.Sprintln(b.Spec.DisksOnly, b.Spec.DeletionPolicy, b.DeletionTimestamp != nil)
		}
		w.equal(got, "true Delete true\ntrue Retain false\n")

		before := w.writes
		time.Sleep(time.Hour)
		w.step()
		w.equal(w.writes, before)
	})
}
