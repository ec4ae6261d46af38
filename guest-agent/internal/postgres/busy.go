package postgres

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
)

// backendTitle matches the title of a process that serves a client, and captures what it is doing.
var backendTitle = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^postgres: .* (?:\[local\]|\S+\(\d+\)) (\S.*)$`)
})

// Busy returns the command of a statement that a Postgres in the guest is running for a client, or "" if there is none.
// It reads process titles, so it needs no login.
func Busy() string {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		title, _ := os.ReadFile(path)
		if command := runningCommand(string(title)); command != "" {
			return command
		}
	}
	return ""
}

func runningCommand(title string) string {
	match := backendTitle().FindStringSubmatch(strings.TrimRight(title, "\x00 "))
	// A standby streams for as long as it is connected.
	if match == nil || strings.HasPrefix(match[1], "idle") || strings.Contains(title, " walsender ") {
		return ""
	}
	return match[1]
}
