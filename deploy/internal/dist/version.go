package main

import (
	"regexp"
	"strings"
)

// Version is a semantic version, which Helm and krew insist on.
type Version struct{ core, pre, build string }

var (
	tagged    = regexp.MustCompile(`^v?(\d+\.\d+\.\d+)(?:-([A-Za-z][0-9A-Za-z.]*))??((?:-\d+-g[0-9a-f]+)?(?:-dirty)?)$`)
	separator = regexp.MustCompile(`[^0-9A-Za-z]+`)
)

// ParseVersion reads what git describe says. Without a tag, that is a build of untagged.
func ParseVersion(described, untagged string) Version {
	v := Version{core: untagged, build: described}
	if m := tagged.FindStringSubmatch(described); m != nil {
		v = Version{m[1], m[2], m[3]}
	}
	v.build = strings.Trim(separator.ReplaceAllString(v.build, "."), ".")
	return v
}

func (v Version) format(beforePre string) string {
	text := v.core
	if v.pre != "" {
		text += beforePre + v.pre
	}
	if v.build != "" {
		text += "+" + v.build
	}
	return text
}

func (v Version) String() string { return v.format("-") }

// debian sorts a pre-release first, too.
func (v Version) debian() string { return v.format("~") }
