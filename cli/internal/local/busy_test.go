package local

import (
	"slices"
	"testing"
)

func TestACommandSaysOnceThatItWaitsForAStoppedVM(t *testing.T) {
	h, dir := stored(t, true)
	lock, err := dir.Lock()
	if err != nil {
		t.Fatal(err)
	}
	var said []string
	h.OnBusy = func(name string) {
		said = append(said, name)
		lock.Close()
	}
	if err := h.Stop(t.Context(), "db", false); err != nil || !slices.Equal(said, []string{"db"}) {
		t.Errorf("got %v, and %q", err, said)
	}
}
