package spec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/bellows-vm/bellows/proto/vmimage"
)

// document is a spec file as it is written.
type document struct {
	Commands     []command `yaml:"commands"`
	ShutdownHook string    `yaml:"shutdownHook"`
	Files        []file    `yaml:"files"`
	Build        string    `yaml:"build"`
	Merge        string    `yaml:"merge"`
}

type command struct {
	Name   string         `yaml:"name"`
	User   string         `yaml:"user"`
	Action vmimage.Action `yaml:"sysvInitAction"`
	Script string         `yaml:"shell"`
}

type file struct {
	Filename string  `yaml:"filename"`
	Content  *string `yaml:"content"`
	HostPath string  `yaml:"hostPath"`
}

// decode returns the one document that is not empty.
func decode(data []byte) (document, error) {
	data = plainJSON(bytes.TrimPrefix(data, []byte("\ufeff")))
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	var found document
	for {
		var next document
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF):
			return found, nil
		case err != nil:
			return document{}, explain(err, data)
		case reflect.ValueOf(next).IsZero():
		case !reflect.ValueOf(found).IsZero():
			return document{}, errors.New("it holds several documents, and a spec is one: remove the --- between them")
		default:
			found = next
		}
	}
}

// plainJSON rewrites JSON without the escapes that the YAML parser lacks: \/ and surrogate pairs.
func plainJSON(data []byte) []byte {
	if !json.Valid(data) {
		return data
	}
	return jsonEscape.ReplaceAllFunc(data, func(escape []byte) []byte {
		var text string
		if escape[1] == '\\' || json.Unmarshal(fmt.Appendf(nil, `"%s"`, escape), &text) != nil {
			return escape
		}
		return []byte(text)
	})
}

var (
	jsonEscape = regexp.MustCompile(`\\[\\/]|(?i:\\ud[89ab]..\\ud[c-f]..)`)
	unknownKey = regexp.MustCompile(`(?s)field (.*) not found in type spec\.(\w+)`)
	wrongType  = regexp.MustCompile(`(?s)cannot unmarshal .* into (\S+)$`)

	knownKeys = map[string]string{
		"document": "commands, shutdownHook, files, build or merge",
		"command":  "name, user, sysvInitAction or shell",
		"file":     "filename, content or hostPath",
	}
)

// slips are likely causes of a syntax error that the parser does not name.
var slips = []struct {
	pattern *regexp.Regexp
	hint    string
}{
	{regexp.MustCompile(`(?m)^ *\t`), "is indented with a tab, and YAML needs spaces"},
	{regexp.MustCompile(`(?m)(^ *|[:-])\x{a0}`), "has a no-break space, and YAML needs a plain one"},
	{regexp.MustCompile("(?m)^```"), "is a Markdown fence: remove it"},
	{regexp.MustCompile(`(?m)^ *//`), "is a // comment, and only # starts one"},
}

// explain puts the parser's errors in the file's terms.
func explain(err error, data []byte) error {
	mismatch, ok := errors.AsType[*yaml.TypeError](err)
	if !ok {
		for _, slip := range slips {
			if at := slip.pattern.FindIndex(data); at != nil {
				return fmt.Errorf("%w (line %d %s)", err, 1+bytes.Count(data[:at[0]], []byte("\n")), slip.hint)
			}
		}
		return err
	}
	var problems []string
	for _, text := range mismatch.Errors {
		if m := unknownKey.FindStringSubmatch(text); m != nil {
			text = strings.Replace(text, m[0], fmt.Sprintf("unknown key %q: use %s", m[1], knownKeys[m[2]]), 1)
		} else if m := wrongType.FindStringSubmatch(text); m != nil {
			text = strings.Replace(text, m[0], "expected "+shape(m[1]), 1)
		}
		problems = append(problems, text)
	}
	return errors.New(strings.Join(problems, "; "))
}

func shape(goType string) string {
	switch keys := knownKeys[strings.TrimPrefix(goType, "spec.")]; {
	case keys != "":
		return "keys such as " + keys
	case strings.HasPrefix(goType, "[]"):
		return "a list"
	}
	return "text"
}
