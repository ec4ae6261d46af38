package local

import (
	"errors"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/internal/snapstore"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestOnlyAVMsOwnScheduledBackupsExpire(t *testing.T) {
	vmWith := func(uid types.UID) *v1.VirtualMachine {
		vm := &v1.VirtualMachine{}
		vm.Name, vm.UID = "db", uid
		return vm
	}
	vm, namesake := vmWith("12345678-a"), vmWith("12345678-b")
	backup := func(name string, of *v1.VirtualMachine) snapstore.Entry {
		return snapstore.Entry{Name: name, Manifest: snapstore.Manifest{VM: supervisor.SnapshotVM(store.Record{VM: of})}}
	}
	const first, second, third = "db-auto-12345678-20270101-000000", "db-auto-12345678-20270102-000000",
		"db-auto-12345678-20270103-000000"
	all := []snapstore.Entry{
		backup("db-20260101-000000-abcd", vm), backup("db-auto-12345678-mine", vm),
		backup("db-auto-12345678-20260101-000000", namesake),
		{Name: "db-auto-12345678-20260102-000000", Err: errors.New("of a later release")},
		backup(first, vm), backup(second, vm), backup(third, vm),
	}
	for _, c := range []struct {
		latest string
		keep   int
		want   []string
	}{
		{third, 1, []string{first, second}}, {third, 2, []string{first}}, {third, 3, nil}, {third, 7, nil},
		{first, 1, []string{second, third}}, // The clock has been set back.
	} {
		if got := expired(all, vm, c.latest, c.keep); !slices.Equal(got, c.want) {
			t.Errorf("keeping %d after %s removes %v, want %v", c.keep, c.latest, got, c.want)
		}
	}
}
