package guestapi

import (
	"errors"
	"io/fs"
	"strings"
)

// Sysctl is one kernel setting.
type Sysctl struct {
	// Path is relative to /proc/sys.
	Path  string `json:"path"`
	Value string `json:"value"`
	// Optional settings may fail.
	Optional bool `json:"optional,omitempty"`
}

// ParseSysctls reads text in the form of sysctl.conf.
func ParseSysctls(text string) ([]Sysctl, error) {
	var settings []Sysctl
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' || line[0] == ';' {
			continue
		}
		line, optional := strings.CutPrefix(line, "-")
		name, value, found := strings.Cut(line, "=")
		path := sysctlPath(strings.TrimSpace(name))
		if !found || path == "." || !fs.ValidPath(path) || strings.ContainsAny(path, " \t") {
			return nil, errors.New("must have the form name=value, such as vm.swappiness=10")
		}
		settings = append(settings, Sysctl{Path: path, Value: strings.TrimSpace(value), Optional: optional})
	}
	return settings, nil
}

// sysctlPath follows sysctl(8): if a name's first separator is a dot, dots and slashes swap.
func sysctlPath(name string) string {
	if i := strings.IndexAny(name, "./"); i < 0 || name[i] == '/' {
		return name
	}
	return strings.NewReplacer(".", "/", "/", ".").Replace(name)
}
