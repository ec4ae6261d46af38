package agent

import "testing"

func TestCorrectionFromBeforeAPauseIsDropped(t *testing.T) {
	f := &freezer{thawed: 5}
	for order, want := range map[uint64]bool{4: false, 6: true} {
		corrected := false
		err := f.unlessResumed(order, func() error {
			corrected = true
			return nil
		})
		if err != nil || corrected != want {
			t.Errorf("request %d: corrected %t: %v", order, corrected, err)
		}
	}
}
