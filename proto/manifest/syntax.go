package manifest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

var (
	tabIndent     = regexp.MustCompile(`(?m)^ *\t`)
	surrogatePair = regexp.MustCompile(`\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..`)
)

// explainSyntax adds the likely cause to the parser's error.
func explainSyntax(err error, data []byte) error {
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	if at := tabIndent.FindIndex(data); at != nil {
		line := 1 + bytes.Count(data[:at[0]], []byte("\n"))
		return fmt.Errorf("not valid YAML: %s; line %d is indented with a tab, and YAML needs spaces", text, line)
	}
	return fmt.Errorf("not valid YAML: %s", text)
}

// normalizeJSON spells out the one thing that JSON allows and YAML does not: a character
// written as two \u escapes.
func normalizeJSON(data []byte) []byte {
	if !json.Valid(bytes.TrimPrefix(data, []byte("\ufeff"))) {
		return data
	}
	return surrogatePair.ReplaceAllFunc(data, func(escape []byte) []byte {
		var char string
		if err := json.Unmarshal([]byte(`"`+string(escape)+`"`), &char); err != nil || char == `\` {
			return escape
		}
		return []byte(char)
	})
}
