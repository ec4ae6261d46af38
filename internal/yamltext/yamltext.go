// Package yamltext works on YAML and JSON files as text, around the parser. Manifests and vm-builder's spec
// files share it.
package yamltext

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
)

var jsonEscape = regexp.MustCompile(`\\[\\/]|\\u[dD][89abAB]..\\u[dD][c-fC-F]..`)

// NormalizeJSON expands the JSON escapes that the YAML parser lacks: \/ and surrogate pairs. Input that is not
// JSON is returned unchanged.
func NormalizeJSON(data []byte) []byte {
	if !json.Valid(bytes.TrimPrefix(data, []byte("\ufeff"))) {
		return data
	}
	return jsonEscape.ReplaceAllFunc(data, func(escape []byte) []byte {
		var char string
		if err := json.Unmarshal(fmt.Appendf(nil, `"%s"`, escape), &char); err != nil || char == `\` {
			return escape
		}
		return []byte(char)
	})
}

var commonMistakes = []struct {
	pattern *regexp.Regexp
	hint    string
}{
	{regexp.MustCompile("(?m)^```"), "is a Markdown code fence: remove it"},
	{regexp.MustCompile(`(?m)^ *\t`), "is indented with a tab, and YAML needs spaces"},
	{regexp.MustCompile(`(?m)(^ *|[:-])\x{a0}`), "has a no-break space (U+00A0), and YAML needs a plain one"},
	{regexp.MustCompile(`(?m)^ *//`), "is a // comment, and YAML comments start with #"},
}

// SyntaxHints returns the likely causes of a syntax error that the parser does not name, each with its line.
func SyntaxHints(data []byte) (hints []string) {
	for _, m := range commonMistakes {
		if at := m.pattern.FindIndex(data); at != nil {
			hints = append(hints, fmt.Sprintf("line %d %s", 1+bytes.Count(data[:at[0]], []byte("\n")), m.hint))
		}
	}
	return hints
}
