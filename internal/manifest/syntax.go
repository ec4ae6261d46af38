package manifest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// syntaxTraps are what editors and web pages put into a file, unseen or unasked.
var syntaxTraps = []struct {
	pattern *regexp.Regexp
	hint    string
}{
	{regexp.MustCompile("(?m)^```"), "is a Markdown code fence"},
	{regexp.MustCompile(`(?m)^ *\t`), "is indented with a tab, and YAML needs spaces"},
	{regexp.MustCompile(`(?m)(^ *-?|:)\x{a0}`), "has a no-break space (U+00A0), and YAML needs a plain one"},
}

// explainSyntax adds the likely causes to the parser's error.
func explainSyntax(err error, data []byte) error {
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	if strings.HasPrefix(text, "unknown anchor") {
		// The name may be a password.
		text = "a value starts with *, and no anchor has that name: if it is text, put the value in quotes"
	}
	for _, trap := range syntaxTraps {
		if at := trap.pattern.FindIndex(data); at != nil {
			text += fmt.Sprintf("; line %d %s", 1+bytes.Count(data[:at[0]], []byte("\n")), trap.hint)
		}
	}
	return fmt.Errorf("not valid YAML: %s", text)
}

var jsonEscape = regexp.MustCompile(`\\[\\/]|\\u[dD][89abAB]..\\u[dD][c-fC-F]..`)

// normalizeJSON spells out the escapes that JSON has and the YAML parser does not: \/, and
// a character written as two \u escapes.
func normalizeJSON(data []byte) []byte {
	if !json.Valid(bytes.TrimPrefix(data, []byte("\ufeff"))) {
		return data
	}
	return jsonEscape.ReplaceAllFunc(data, func(escape []byte) []byte {
		var char string
		if err := json.Unmarshal([]byte(`"`+string(escape)+`"`), &char); err != nil || char == `\` {
			return escape
		}
		return []byte(char)
	})
}
