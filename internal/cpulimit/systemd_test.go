package cpulimit

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/internal/systemd"
)

func TestQEMULeavesOnlyAUnitThatWasNotMeantToHoldIt(t *testing.T) {
	const infinity, gib, top = uint64(math.MaxUint64), uint64(1 << 30), "/system.slice/db.service"
	service := func(delegate bool, stop ...[]any) map[string]any {
		return map[string]any{"Delegate": delegate, "ControlGroup": top, "ExecStop": stop}
	}
	stop, other := []any{"/usr/bin/bellows", []string{"/usr/bin/bellows", "stop", "db"}}, []any{"/bin/true",
		[]string{"true"}}
	for _, c := range []struct {
		name, own  string
		properties map[string]any
		want       string
	}{
		{"session-3.scope", "", map[string]any{"Delegate": false, "MemoryMax": infinity}, "true <nil>"},
		{"run-1.scope", "", map[string]any{"Delegate": true, "MemoryMax": infinity}, "true <nil>"},
		{"run-1.scope", "", map[string]any{"Delegate": false, "MemoryMax": gib}, "use a service with " + serviceSettings},
		{"run-1.scope", "", map[string]any{"Delegate": true, "MemoryMax": gib}, "use a service with " + serviceSettings},
		{"db.service", top + "/vm", service(false, stop), "needs " + serviceSettings},
		{"db.service", top + "/vm", service(true), "needs " + serviceSettings},
		{"db.service", top + "/vm", service(true, other), "needs " + serviceSettings},
		{"db.service", top, service(true, stop), "needs " + serviceSettings},
		{"db.service", top + "/vm", service(true, stop), "false <nil>"},
	} {
		if got := fmt.Sprint(needsScope(systemd.Unit{Name: c.name}, c.own, c.properties)); !strings.HasSuffix(got, c.want) {
			t.Errorf("%s in %q with %v: got %q, want %q", c.name, c.own, c.properties, got, c.want)
		}
	}
}
