package spec

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/bellows-vm/bellows/internal/yamltext"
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
	data = yamltext.NormalizeJSON(bytes.TrimPrefix(data, []byte("\ufeff")))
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
			return document{}, errors.New("it contains several documents, and a spec must be one: remove the --- between them")
		default:
			found = next
		}
	}
}

var (
	unknownKey = regexp.MustCompile(`(?s)field (.*) not found in type spec\.(\w+)`)
	wrongType  = regexp.MustCompile(`(?s)cannot unmarshal .* into (\S+)$`)

	knownKeys = map[string]string{
		"document": "commands, shutdownHook, files, build or merge",
		"command":  "name, user, sysvInitAction or shell",
		"file":     "filename, content or hostPath",
	}
)

// explain rewrites the parser's errors without Go's type names.
func explain(err error, data []byte) error {
	mismatch, ok := errors.AsType[*yaml.TypeError](err)
	if !ok {
		if hints := yamltext.SyntaxHints(data); hints != nil {
			return fmt.Errorf("%w (%s)", err, strings.Join(hints, "; "))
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
