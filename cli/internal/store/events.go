package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/bellows-vm/bellows/cli/internal/events"
	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/proto/wire"
)

const (
	// eventsFile has an event in JSON on each line, oldest first.
	eventsFile = "events.jsonl"
	// eventsKept is for each reason, so that an autoscaler or a crash loop does not push out the rare events.
	eventsKept = 100
	// trimStep is how much the file grows before old events are dropped.
	trimStep   = 64 << 10
	maxMessage = 1200
)

// AddEvents appends to the VM's history, at the present time. The caller need not hold the VM's lock.
func (d VMDir) AddEvents(added ...events.Event) error {
	if len(added) == 0 {
		return nil
	}
	return d.exclusively(func() error { return d.appendEvents(added) })
}

func (d VMDir) appendEvents(added []events.Event) error {
	var lines bytes.Buffer
	if d.endsMidLine(eventsFile) { // A full disk has cut the last event short.
		lines.WriteByte('\n')
	}
	for _, e := range added {
		e.Time, e.VM, e.Message = time.Now().UTC(), "", wire.Truncate(e.Message, maxMessage)
		if err := json.NewEncoder(&lines).Encode(e); err != nil {
			return err
		}
	}
	f, err := os.OpenFile(d.path(eventsFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	before := sizeOf(f)
	if _, err := f.Write(lines.Bytes()); err != nil || before/trimStep == sizeOf(f)/trimStep {
		return err
	}
	return d.trimEvents()
}

func (d VMDir) trimEvents() error {
	data, err := os.ReadFile(d.path(eventsFile))
	if err != nil {
		return err
	}
	lines, newer := slices.Collect(bytes.Lines(data)), map[string]int{}
	for i, line := range slices.Backward(lines) {
		var e events.Event
		damaged := json.Unmarshal(line, &e)
		newer[e.Reason]++
		if damaged != nil || newer[e.Reason] > eventsKept {
			lines[i] = nil
		}
	}
	return atomicfile.Write(d.path(eventsFile), bytes.Join(lines, nil), 0o600)
}

// Events returns the VM's history, oldest first. It skips lines that are damaged.
func (d VMDir) Events() (all []events.Event, err error) {
	data, err := os.ReadFile(d.path(eventsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for line := range bytes.Lines(data) {
		if e := (events.Event{VM: d.Name()}); json.Unmarshal(line, &e) == nil {
			all = append(all, e)
		}
	}
	return all, err
}
