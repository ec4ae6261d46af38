package kernelbuild

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// config maps Kconfig options to their values. An option that is not set has the value n.
type config map[string]string

func parseConfig(text string) config {
	c := config{}
	for line := range strings.SplitSeq(text, "\n") {
		if name, ok := strings.CutSuffix(line, " is not set"); ok {
			line = strings.TrimPrefix(name, "# ") + "=n"
		}
		if name, value, ok := strings.Cut(line, "="); ok && strings.HasPrefix(name, "CONFIG_") {
			c[name] = value
		}
	}
	return c
}

// satisfies reports every wanted option that c lacks. Kconfig silently drops an option that was renamed or whose
// dependencies are not met.
func (c config) satisfies(want config) error {
	var lost strings.Builder
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if got := cmp.Or(c[name], "n"); got != want[name] {
			fmt.Fprintf(&lost, "\n  %s is %s, not %s", name, got, want[name])
		}
	}
	if lost.Len() > 0 {
		return fmt.Errorf("options in kernel.config were not applied; check their names and dependencies:%s", &lost)
	}
	return nil
}

func (c config) String() string {
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(c)) {
		fmt.Fprintf(&b, "%s=%s\n", name, c[name])
	}
	return b.String()
}
