package v1

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestSnapshotSpecs(t *testing.T) {
	type spec = VirtualMachineSnapshotSpec
	for want, s := range map[string]spec{
		"Delete":                         {VMName: "db"},
		"Retain":                         {BackupName: "nightly"},
		"spec.vmName: Required":          {},
		"either vmName or backupName":    {VMName: "db", BackupName: "nightly"},
		"spec.disksOnly: Forbidden":      {BackupName: "nightly", DisksOnly: true},
		"spec.backupName: Invalid":       {BackupName: "../key"},
		"must be the name of a Secret":   {VMName: "db", Repository: "s3://bucket"},
		"spec.deletionPolicy: Unsupport": {VMName: "db", DeletionPolicy: "delete"},
	} {
		o := &VirtualMachineSnapshot{ObjectMeta: metav1.ObjectMeta{Name: "s"}, Spec: s}
		o.Default()
		got := string(o.Spec.DeletionPolicy)
		if errs := o.Validate(); len(errs) > 0 {
			got = errs.ToAggregate().Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%+v: got %q, want %q", s, got, want)
		}
	}
}

func TestSchedules(t *testing.T) {
	last := time.Date(2030, 1, 31, 23, 45, 10, 0, time.FixedZone("", 3600))
	for schedule, want := range map[string]string{
		"30 2 * * *":                   "2030-02-01 02:30:00 +0000",
		"@daily":                       "2030-02-01 00:00:00 +0000",
		"@every 6h":                    "2030-02-01 04:45:10 +0000",
		"0 0 29 2 *":                   "2032-02-29 00:00:00 +0000",
		"":                             "cron's five fields",
		"0 30 2 * * *":                 "cron's five fields",
		"0 0 30 2 *":                   "no such date",
		"@every 10ms":                  "less than 1s",
		"@every -1h":                   "less than 1s",
		"TZ=":                          "is in UTC",
		"CRON_TZ=Asia/Tokyo 0 0 * * *": "is in UTC",
	} {
		b := &Backup{Schedule: schedule, Keep: 1}
		got := b.Next(last).String()
		if errs := b.validate(nil); len(errs) > 0 && b.Next(last).IsZero() {
			got = errs.ToAggregate().Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %q, want %q", schedule, got, want)
		}
	}
}

func snapshotSource() *VirtualMachine {
	vm := &VirtualMachine{
		ObjectMeta: metav1.ObjectMeta{
			Name: "db", UID: "1", Labels: map[string]string{"app": "db", "autoscaling.neon.tech/enabled": "true"},
			Annotations: map[string]string{AnnotationEndpointID: "billed", OverlayPortsAnnotation: "80"},
		},
		Spec: VirtualMachineSpec{
			Guest:   Guest{RootDisk: RootDisk{Image: "pg"}, Ports: []Port{{Port: 5432}}},
			Service: &Service{Name: "primary"}, Backup: &Backup{Schedule: "@daily"},
			RestoreFrom: &RestoreFrom{Snapshot: "older"},
			Disks: []Disk{
				{Name: "a", MountPath: "/a", PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "own"}},
				{Name: "b", MountPath: "/b", PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{
					ClaimName: "shared", ReadOnly: true,
				}},
				{Name: "c", MountPath: "/c", Secret: &corev1.SecretVolumeSource{SecretName: "password"}},
			},
		},
	}
	vm.Default()
	return vm
}

func TestACopyOfAVM(t *testing.T) {
	source, volumes := snapshotSource(), []SnapshotVolume{{Disk: "a", Size: resource.MustParse("3Gi")}}
	for want, vm := range map[string]*VirtualMachine{
		`db own 3380Mi shared, service "primary", 2 labels, 2 annotations, backups true`: source.Restored(volumes),
		`dev a-dev 3380Mi shared, service "", 1 labels, 1 annotations, backups false`:    source.Branch("dev", volumes),
	} {
		a, b := vm.Spec.Disks[0], vm.Spec.Disks[1]
		got := fmt.Sprintf("%s %s %s %s, service %q, %d labels, %d annotations, backups %t", vm.Name, a.ClaimName(vm.Name),
			a.VolumeClaimTemplate.Spec.Resources.Requests.Storage(), b.ClaimName(vm.Name), vm.Spec.Service.Name,
			len(vm.Labels), len(vm.Annotations), vm.Spec.Backup != nil)
		if got != want || vm.UID != "" || vm.Spec.RestoreFrom != nil {
			t.Errorf("got %s, want %s", got, want)
		}
		if errs, err := vm.Validate(), vm.CheckRestore(source, true); len(errs) > 0 || err != nil {
			t.Errorf("%s: %v, %v", vm.Name, errs, err)
		}
	}
}

func TestARollbackNeedsARequestID(t *testing.T) {
	done := &RestoreStatus{}
	done.MarkDone(RestoreFrom{Snapshot: "forgotten"})
	for i := range 64 {
		done.MarkDone(RestoreFrom{Snapshot: fmt.Sprint("s", i%32)})
	}
	for _, c := range []struct {
		from    RestoreFrom
		status  *RestoreStatus
		refused bool
	}{
		{RestoreFrom{Snapshot: "older"}, nil, false},
		{RestoreFrom{Snapshot: "newer"}, nil, true},
		{RestoreFrom{Snapshot: "newer", RequestID: "1"}, nil, false},
		{RestoreFrom{Snapshot: "newer"}, &RestoreStatus{Required: true}, false},
		{RestoreFrom{Snapshot: "newer"}, &RestoreStatus{Required: true, Overwrite: true}, true},
		{RestoreFrom{Snapshot: "s0"}, done, false},
		{RestoreFrom{Snapshot: "forgotten"}, done, true},
	} {
		old, vm := snapshotSource(), snapshotSource()
		old.Status.Restore, vm.Spec.RestoreFrom = c.status, &c.from
		if errs := vm.ValidateUpdate(old); strings.Contains(fmt.Sprint(errs), "restoreFrom.requestID") != c.refused {
			t.Errorf("%+v after %+v: %v", c.from, c.status, errs)
		}
	}
}

func TestWhatASnapshotFits(t *testing.T) {
	for want, c := range map[string]struct {
		spoil    func(*VirtualMachineSpec)
		disksFit bool
	}{
		"no writable volume of that name": {func(s *VirtualMachineSpec) { s.Disks[0].ReadOnly = new(true) }, false},
		"needs 1 to 1 CPUs":               {func(s *VirtualMachineSpec) { s.Guest.CPUs.Max *= 2 }, true},
		"has 1Gi to 2Gi of memory":        {func(s *VirtualMachineSpec) { s.Guest.MemorySlots.Max = 2 }, true},
		"has no overlay interface":        {func(s *VirtualMachineSpec) { s.Service = nil }, true},
		"has the disks [c ":               {func(s *VirtualMachineSpec) { slices.Reverse(s.Disks) }, true},
	} {
		vm := snapshotSource()
		c.spoil(&vm.Spec)
		if err := vm.CheckRestore(snapshotSource(), true); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if err := vm.CheckRestore(snapshotSource(), false); (err == nil) != c.disksFit {
			t.Errorf("%s: for only the disks, got %v", want, err)
		}
	}
}

func TestHardwareIsDescribedAsSnapshotsHaveRecordedIt(t *testing.T) {
	want := []string{
		"1 to 1 CPUs", "1Gi to 1Gi of memory in slots of 1Gi", "no swap", "an overlay interface (service or extraNetwork)",
		"the disks [a (volume at /a), b (read-only volume at /b), c (files at /c)]",
	}
	if got := snapshotSource().Hardware(); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
