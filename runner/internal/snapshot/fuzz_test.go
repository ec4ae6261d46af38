package snapshot

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/bellows-vm/bellows/internal/compat"
)

func TestWhatEarlierReleasesWroteIsReadWhole(t *testing.T) {
	compat.Check[Record](t, "record", "floors.kernel", "floors.kernelAt", "floors.kernelKept", "load.elsewhere",
		"vm.postCopy", "vm.preempt") // Those of a migration, which no stored record ever set.
}

func FuzzOnlyASleepingVMIsRead(f *testing.F) {
	_, _, data := sealed(f)
	f.Add(data)
	f.Add([]byte(`{"vm":{"asleep":null}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, file := range [][]byte{data, fmt.Appendf(nil, "%s\n%x\n%s", format, sha256.Sum256(data), data)} {
			if r, err := parse(file); err == nil && r.VM.Suspended == nil {
				t.Errorf("%q was accepted", file)
			}
		}
	})
}
