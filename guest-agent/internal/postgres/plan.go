package postgres

import (
	"fmt"
	"strings"

	"github.com/bellows-vm/bellows/proto/units"
)

const (
	fileCacheLimit     = "neon.file_cache_size_limit"
	fileCacheMax       = "neon.max_file_cache_size"
	effectiveCacheSize = "effective_cache_size"
)

// setting is the server's current state of the parameter that follows the VM's size.
type setting struct {
	name  string
	value units.Bytes
	// source is pg_settings.source.
	source string
	// max is fileCacheMax, for fileCacheLimit.
	max units.Bytes
	// inAutoConf is the text that ALTER SYSTEM has stored, and inConf says whether any other
	// file sets it. Both are for effectiveCacheSize.
	inAutoConf string
	inConf     bool
}

// change is what to do about a setting.
type change struct {
	// statement is empty if the agent must leave the setting alone.
	statement string
	// value is the outcome of a statement that sets one.
	value units.Bytes
	// resets means that the statement removes the agent's value, in favour of the user's.
	resets      bool
	description string
}

// plan never overrides the user's choice, except for a configured limit of Neon's file cache, which is only an initial
// value.
func plan(s setting, memory units.Bytes) change {
	// The agent recognizes its own effective_cache_size by the unit kB, which people do not use.
	ours := strings.HasSuffix(s.inAutoConf, "kB")
	theirs := change{description: "Postgres's " + s.name + " is left as the user set it"}
	switch {
	case s.source != "" && s.source != "default" && s.source != "configuration file":
		return theirs
	case s.name == fileCacheLimit:
		value := fileCacheSize(memory, s.max)
		return set(s.name, value, fmt.Sprintf("%dMB", value/units.MiB))
	case s.inConf && ours:
		theirs.statement, theirs.resets = "ALTER SYSTEM RESET "+s.name, true
		return theirs
	case s.inConf || s.inAutoConf != "" && !ours:
		return theirs
	default:
		value := max(memory/4*3, units.MiB).RoundDown(units.MiB)
		return set(s.name, value, fmt.Sprintf("%dkB", value/units.KiB))
	}
}

func set(name string, value units.Bytes, text string) change {
	return change{
		statement:   fmt.Sprintf("ALTER SYSTEM SET %s = '%s'", name, text),
		value:       value,
		description: fmt.Sprintf("Postgres's %s is %s", name, value),
	}
}

// fileCacheSize follows NeonVM's rule: three quarters of the memory after the kernel's share, while leaving at least
// 256 MiB plus a tenth of the cache's size for everything else.
func fileCacheSize(memory, limit units.Bytes) units.Bytes {
	usable := memory - 100*units.MiB
	return max(min(usable*3/4, (usable-256*units.MiB)*10/11, limit), 0).RoundDown(units.MiB)
}
