package compat

import (
	"encoding/json"
	"reflect"
	"strings"
)

// candidates are tried in order on a type with its own JSON decoding, or a number.
var candidates = []string{`7`, `"2030-01-02T03:04:05.000006Z"`, `"192.0.2.1"`, `"192.0.2.1/24"`, `"192.0.2.1:7"`,
	`"7s"`, `"sha256:` + strings.Repeat("7", 64) + `"`}

// sample returns a value in which every field defined in this module is set.
func sample(t reflect.Type) reflect.Value {
	if t == reflect.TypeFor[json.RawMessage]() {
		return reflect.ValueOf(json.RawMessage("{}"))
	}
	v := reflect.New(t).Elem()
	switch t.Kind() {
	case reflect.Pointer:
		v.Set(sample(t.Elem()).Addr().Convert(t))
	case reflect.Slice:
		v.Set(reflect.Append(v, sample(t.Elem())))
	case reflect.Map:
		v.Set(reflect.MakeMap(t))
		v.SetMapIndex(sample(t.Key()), sample(t.Elem()))
	case reflect.String:
		v.SetString("text")
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Struct:
		if strings.HasPrefix(t.PkgPath(), "github.com/bellows-vm/") {
			for field, value := range v.Fields() {
				if field.IsExported() {
					value.Set(sample(field.Type))
				}
			}
			break
		}
		fallthrough
	default:
		for _, text := range candidates {
			if try := reflect.New(t); json.Unmarshal([]byte(text), try.Interface()) == nil {
				return try.Elem()
			}
		}
	}
	return v
}
