package spec

import (
	"encoding/json"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Copy is what a COPY line does with one file.
type Copy struct {
	File File
	// To is the destination as it was written.
	To       string
	Mode     int64
	UID, GID int
}

// Copies returns the effect of Merge if it has only COPY lines simple enough to need no container engine. Anything
// doubtful is left to a container engine.
func (s Spec) Copies() (copies []Copy, plain bool) {
	for _, line := range instructions(s.Merge) {
		more, plain := s.copiesOf(line)
		if !plain {
			return nil, false
		}
		copies = append(copies, more...)
	}
	return copies, true
}

var (
	copyLine = regexp.MustCompile(`^(?i:COPY)((?:\s+--\S+)*)\s+(.+)$`)
	chmod    = regexp.MustCompile(`^--chmod=([0-7]{3,4})$`)
	chown    = regexp.MustCompile(`^--chown=(\d{1,9})(?::(\d{1,9}))?$`)
)

func (s Spec) copiesOf(line string) (copies []Copy, plain bool) {
	m := copyLine.FindStringSubmatch(line)
	if m == nil {
		return nil, false
	}
	var words []string
	if json.Unmarshal([]byte(m[2]), &words) != nil {
		words = strings.Fields(m[2])
	}
	if len(words) < 2 || strings.ContainsAny(strings.Join(words, ""), "$*?[\\\"'<\x00") {
		return nil, false
	}
	sources, to := words[:len(words)-1], words[len(words)-1]
	if len(sources) > 1 && !strings.HasSuffix(to, "/") {
		return nil, false
	}
	for _, name := range sources {
		i := slices.IndexFunc(s.Files, func(f File) bool { return "/"+f.Name == path.Join("/", name) })
		if i < 0 {
			return nil, false
		}
		c := Copy{File: s.Files[i], To: to, Mode: int64(s.Files[i].Mode)}
		for option := range strings.FieldsSeq(m[1]) {
			if !c.set(option) {
				return nil, false
			}
		}
		copies = append(copies, c)
	}
	return copies, true
}

// set applies an option. The patterns admit only numbers that parse.
func (c *Copy) set(option string) (known bool) {
	if m := chmod.FindStringSubmatch(option); m != nil {
		c.Mode, _ = strconv.ParseInt(m[1], 8, 64)
		return true
	}
	m := chown.FindStringSubmatch(option)
	if m == nil {
		return false
	}
	c.UID, _ = strconv.Atoi(m[1])
	c.GID = c.UID
	if m[2] != "" {
		c.GID, _ = strconv.Atoi(m[2])
	}
	return true
}

// instructions drops comments and blank lines, and joins continued ones.
func instructions(dockerfile string) (lines []string) {
	var pending string
	for line := range strings.Lines(dockerfile) {
		if trimmed := strings.TrimSpace(line); trimmed == "" || trimmed[0] == '#' {
			continue
		}
		start, continued := strings.CutSuffix(strings.TrimRight(line, " \t\r\n"), `\`)
		pending += start
		if !continued {
			lines, pending = append(lines, strings.TrimSpace(pending)), ""
		}
	}
	if pending != "" {
		lines = append(lines, strings.TrimSpace(pending))
	}
	return lines
}
