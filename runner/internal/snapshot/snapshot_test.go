package snapshot

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func sealed(t testing.TB) (Store, Record, []byte) {
	s := Store(t.TempDir())
	key := snapstore.NewKey()
	sum, err := s.WriteMemory(strings.NewReader("memory"), key)
	r := Record{
		VM:    State{Suspended: &Suspended{Memory: sum}, LogOffset: 7},
		Disks: []snapstore.Stamp{{Size: 1, ModifiedNs: 2}}, Key: key,
	}
	if err == nil {
		err = s.WriteRecord(r)
	}
	data, _ := os.ReadFile(s.path(runnerapi.SleepFile))
	if err != nil {
		t.Fatal(err)
	}
	return s, r, data
}

func TestEveryChangeToARecordIsNoticed(t *testing.T) {
	s, want, data := sealed(t)
	if got, err := s.Read(); err != nil || !cmp.Equal(got, want, cmpopts.IgnoreUnexported(snapstore.Key{})) {
		t.Fatalf("read back %+v: %v", got, err)
	}
	for i := range data {
		_, cut := parse(data[:i])
		data[i] ^= 1
		if _, flipped := parse(data); cut == nil || flipped == nil {
			t.Fatalf("at byte %d, a cut gives %v and a flipped bit %v", i, cut, flipped)
		}
		data[i] ^= 1
	}
	if _, err := parse([]byte("bellows sleep 3\n")); err == nil || !strings.Contains(err.Error(), `"bellows sleep 3"`) {
		t.Errorf("a later format: %v", err)
	}
}
