// Package compat is for tests. It checks a message or a stored record against samples that
// earlier releases wrote, so that no field is renamed, retyped or dropped.
package compat

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// addVariable, when set, has a test add the sample that is missing.
const addVariable = "BELLOWS_ADD_SAMPLES"

// Check reads each testdata/compat/NAME.N.json as a T, and fails if writing it again loses or
// changes anything. It also fails unless the last sample has all current fields. Samples are
// never edited. unused lists the fields that were removed on purpose, each as PARENT.NAME.
func Check[T any](t *testing.T, name string, unused ...string) {
	t.Helper()
	current := encode(t, sample(reflect.TypeFor[T]()).Interface())
	var last []byte
	for n := 1; ; n++ {
		path := filepath.Join("testdata", "compat", fmt.Sprintf("%s.%d.json", name, n))
		data, err := os.ReadFile(path)
		switch {
		case err == nil:
			var value T
			last, err = data, json.Unmarshal(data, &value)
			if err != nil {
				t.Errorf("%s can no longer be read: %v", path, err)
			} else if where := lost(data, encode(t, value), unused...); where != "" {
				t.Errorf("%s: %s is lost or changed", path, where)
			}
			continue
		case last != nil && lost(current, last) == "":
		case os.Getenv(addVariable) == "":
			t.Errorf("%s has new fields: run this test with %s=1 to add %s", name, addVariable, path)
		case os.MkdirAll(filepath.Dir(path), 0o755) != nil || os.WriteFile(path, current, 0o644) != nil:
			t.Errorf("cannot write %s", path)
		}
		return
	}
}

func encode(t *testing.T, value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return append(data, '\n')
}

// lost returns the path of a value in before that after lacks or has changed, or "" if there is none.
func lost(before, after json.RawMessage, unused ...string) string {
	var beforeFields, afterFields map[string]json.RawMessage
	var beforeItems, afterItems []json.RawMessage
	switch {
	case json.Unmarshal(before, &beforeFields) == nil && json.Unmarshal(after, &afterFields) == nil:
		for key, value := range beforeFields {
			if slices.Contains(unused, "."+key) {
				continue
			}
			if where := lost(value, afterFields[key], within(key, unused)...); where != "" {
				return "." + key + where
			}
		}
	case json.Unmarshal(before, &beforeItems) == nil && json.Unmarshal(after, &afterItems) == nil &&
		len(beforeItems) == len(afterItems):
		for i := range beforeItems {
			if where := lost(beforeItems[i], afterItems[i], unused...); where != "" {
				return fmt.Sprintf("[%d]%s", i, where)
			}
		}
	case !bytes.Equal(before, after):
		return " (" + string(before) + ")"
	}
	return ""
}

// within rewrites unused for a descent into parent: the fields of parent itself become .NAME.
func within(parent string, unused []string) (inner []string) {
	for _, field := range unused {
		owner, name, _ := strings.Cut(field, ".")
		if owner == parent {
			field = "." + name
		}
		if owner != "" {
			inner = append(inner, field)
		}
	}
	return inner
}
