package spec

import (
	"fmt"
	"path/filepath"
	"strings"
	"unicode/utf8"
)

// maxScript is the longest argument that Linux passes to a program.
const maxScript = 128<<10 - 1

// problems returns all that is wrong, each with its place.
func (d document) problems() (problems []string) {
	refuse := func(format string, args ...any) { problems = append(problems, fmt.Sprintf(format, args...)) }
	checkScript := func(place, text string) {
		if len(text) > maxScript {
			refuse("%s is longer than %d bytes: put the script in files", place, maxScript)
		} else if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
			refuse("%s must be UTF-8 text with no NUL", place)
		}
	}

	checkScript("shutdownHook", d.ShutdownHook)
	for i, c := range d.Commands {
		if c.Name == "" {
			refuse("commands[%d].name is required", i)
		}
		if !c.Action.Valid() {
			refuse("commands[%d].sysvInitAction is %q: use sysinit, wait, once, respawn or shutdown", i, c.Action)
		}
		if strings.TrimSpace(c.Script) == "" {
			refuse("commands[%d].shell is required", i)
		}
		checkScript(fmt.Sprintf("commands[%d].shell", i), c.Script)
	}

	seen := map[string]bool{}
	for i, f := range d.Files {
		name := filepath.Clean(f.Filename)
		if !filepath.IsLocal(name) || name == "." || strings.Contains(name, "\x00") {
			refuse("files[%d].filename is %q: use a relative name inside the build context, "+
				"and place the file with COPY in merge", i, f.Filename)
		} else if seen[name] {
			refuse("files[%d].filename %q is listed twice", i, f.Filename)
		}
		seen[name] = true
		if (f.Content == nil) == (f.HostPath == "") {
			refuse("files[%d] needs either content or hostPath", i)
		}
	}
	return problems
}
