package compose

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"sigs.k8s.io/yaml"
)

// take returns a key's value, and marks the key as honoured.
func take[T any](key *T) T {
	value := *key
	*key = *new(T)
	return value
}

// takeIf marks a key as honoured if it has one of these values.
func takeIf[T comparable](key *T, values ...T) {
	for _, value := range values {
		if *key == value {
			take(key)
		}
	}
}

// valueOf returns a copy of a section, which is empty if the file lacks it.
func valueOf[T any](section *T) T { return *cmp.Or(section, new(T)) }

// place is a section of the file, to which problems can be added.
type place struct {
	path     string
	problems *[]error
}

func (p place) at(key string) place {
	return place{strings.TrimPrefix(p.path+"."+key, "."), p.problems}
}

func (p place) index(i int) place { return place{fmt.Sprintf("%s[%d]", p.path, i), p.problems} }

func (p place) refuse(format string, args ...any) {
	*p.problems = append(*p.problems, fmt.Errorf("%s: %w", p.path, fmt.Errorf(format, args...)))
}

// advice says what to do without a key.
var advice = map[string]string{
	"build":        "build the image first, and name it in image",
	"privileged":   "remove it: root in a VM already has every privilege over its own kernel",
	"cap_add":      "remove it: root in a VM already has every capability",
	"hostname":     "a guest has its VM's name, which container_name sets",
	"links":        "services on a network reach each other by name; use depends_on for their order",
	"network_mode": "a VM has its own network; use ports and networks",
	"logging":      "bellows logs has the output",
	"scale":        "a service is one VM",
	"replicas":     "a service is one VM",
}

// refuseRest refuses each key of a section that is still set. The extensions of other tools are allowed.
func (p place) refuseRest(section any) {
	for field, value := range reflect.ValueOf(section).Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		empty := value.IsZero() || (value.Kind() == reflect.Map || value.Kind() == reflect.Slice) && value.Len() == 0
		switch {
		case empty, !field.IsExported():
		case field.Type == reflect.TypeFor[types.Extensions]():
			if value.MapIndex(reflect.ValueOf(extensionKey)).IsValid() {
				p.at(extensionKey).refuse("has no effect here: put it in a service, or in a top-level volume")
			}
		case key == "-":
		case field.Anonymous:
			p.refuseRest(value.Interface())
		case advice[key] != "":
			p.at(key).refuse("is not supported: %s", advice[key])
		default:
			p.at(cmp.Or(key, strings.ToLower(field.Name))).refuse("is not supported")
		}
	}
}

// extensionKey holds what Compose has no key for.
const extensionKey = "x-bellows"

// extension decodes a section's extensionKey.
func (p place) extension(all types.Extensions, into any) {
	text, err := json.Marshal(all[extensionKey])
	if err == nil {
		err = yaml.UnmarshalStrict(text, into)
	}
	if err != nil {
		_, cause, _ := strings.Cut(err.Error(), "json: ")
		p.at(extensionKey).refuse("%s", cmp.Or(cause, err.Error()))
	}
}
