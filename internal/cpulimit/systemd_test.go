package cpulimit

import (
	"math"
	"testing"
)

func TestUnitOf(t *testing.T) {
	for cgroup, want := range map[string]unit{
		"/":         {},
		"/docker/a": {},
		"/user.slice/user-0.slice/session-3.scope":                             {"session-3.scope", "user-0.slice", false},
		"/system.slice/db.service/payload/inner.scope":                         {"db.service", "system.slice", false},
		"/user.slice/user-1000.slice/user@1000.service/app.slice/vte-1.scope":  {"vte-1.scope", "app.slice", true},
		"/user.slice/user-1000.slice/user@1000.service/app.slice/mine.service": {"mine.service", "app.slice", true},
	} {
		if got := unitOf(cgroup); got != want {
			t.Errorf("%s: got %+v, want %+v", cgroup, got, want)
		}
	}
}

func TestQEMULeavesOnlyAUnitThatWasNotMeantToHoldIt(t *testing.T) {
	const infinity, gib = uint64(math.MaxUint64), uint64(1 << 30)
	for _, c := range []struct {
		name       string
		properties map[string]any
		want       placement
	}{
		{"session-3.scope", map[string]any{"Delegate": false, "MemoryMax": infinity}, inNewScope},
		{"run-1.scope", map[string]any{"Delegate": false, "MemoryMax": gib}, nowhere},
		{"run-1.scope", map[string]any{"Delegate": true, "MemoryMax": gib}, inOwnCgroup},
		{"db.service", map[string]any{"Delegate": false, "MemoryMax": infinity}, nowhere},
		{"db.service", map[string]any{"Delegate": true}, inOwnCgroup},
	} {
		if got := place(unit{name: c.name}, c.properties); got != c.want {
			t.Errorf("%s with %v: got %d, want %d", c.name, c.properties, got, c.want)
		}
	}
}
