package store

import (
	"os"
	"strconv"
	"sync"
	"testing"

	"github.com/bellows-vm/bellows/cli/internal/events"
)

func TestAFloodOfEventsKeepsTheRareOnes(t *testing.T) {
	d := VMDir(t.TempDir())
	check(t, os.WriteFile(d.path(eventsFile), []byte(`{"time":"20`), 0o600))
	var writers sync.WaitGroup
	writers.Go(func() {
		for i := range 3000 {
			check(t, d.AddEvents(events.Normal("Often", "%d", i)))
		}
	})
	for i := range eventsKept {
		check(t, d.AddEvents(events.Warning("Rare", "%d", i)))
	}
	writers.Wait()
	all, err := d.Events()
	check(t, err)
	rare, last := 0, ""
	for _, e := range all {
		if e.Reason != "Rare" {
			last = e.Message
		} else if e.Message == strconv.Itoa(rare) {
			rare++
		}
	}
	if rare != eventsKept || last != "2999" || len(all) > 1000 {
		t.Errorf("of %d events %d are rare, and the last other is %q", len(all), rare, last)
	}
}
