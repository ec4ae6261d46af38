package local

import (
	"context"
	"errors"
	"io/fs"

	"github.com/bellows-vm/bellows/cli/internal/events"
	"github.com/bellows-vm/bellows/cli/internal/store"
)

// Events implements events.Source.
func (h Host) Events(_ context.Context, name string) (all []events.Event, failed error) {
	if name != "" {
		dir, err := h.find(name)
		if err != nil {
			return nil, err
		}
		return eventsOf(dir)
	}
	dirs, failed := store.ListVMs(h.Home)
	for _, dir := range dirs {
		more, err := eventsOf(dir)
		all = append(all, more...)
		if !errors.Is(err, fs.ErrNotExist) { // It has just been removed.
			failed = errors.Join(failed, err)
		}
	}
	return all, failed
}

// eventsOf takes the first event from the record, where it is never dropped.
func eventsOf(dir store.VMDir) ([]events.Event, error) {
	record, err := dir.Load()
	if err != nil {
		return nil, err
	}
	created := events.Normal(events.Created, "the VM was created")
	created.Time, created.VM = record.VM.CreationTimestamp.UTC(), dir.Name()
	stored, err := dir.Events()
	return append([]events.Event{created}, stored...), err
}

// AddEvent records something that a command has done to a VM. The command has succeeded even if this fails.
func (h Host) AddEvent(name string, e events.Event) {
	if dir, err := h.find(name); err == nil {
		_ = dir.AddEvents(e)
	}
}
