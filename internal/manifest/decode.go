package manifest

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Decoding a file has a budget, because aliases can multiply a small input. A value costs one, and long text more.
const (
	maxNodes     = 1 << 20
	bytesPerNode = 16
	// Merges and lists cost more, so that one that includes itself is stopped while the stack is still small.
	mergeCost = 100
	listCost  = 1000
	// A problem costs more too, because it is compared with every validation error.
	problemCost = 100
)

// spend reports whether the budget covers the amount.
func spend(budget *int, amount int) bool {
	*budget -= amount
	return *budget >= 0
}

func cost(node *yaml.Node) int { return 1 + len(node.Value)/bytesPerNode }

// decoder fills a Go value from a YAML tree by its JSON field names. Unlike the usual conversion through JSON, it
// continues after an error, and keeps text as it was typed.
type decoder struct {
	budget   *int
	problems []problem
	warnings []string
	// secret keeps values out of every message.
	secret bool
}

type problem struct {
	path, text string
	line       int
}

func (d *decoder) decode(node *yaml.Node, into any) {
	d.value(node, reflect.ValueOf(into).Elem(), nil)
}

func (d *decoder) fail(node *yaml.Node, p *field.Path, format string, args ...any) {
	if spend(d.budget, problemCost) {
		d.problems = append(d.problems, problem{p.String(), fmt.Sprintf(format, args...), node.Line})
	}
}

// failedAt reports whether the field, or one of its parents, could not be decoded. A validation error for it would be
// redundant.
func (d *decoder) failedAt(path string) bool {
	return slices.ContainsFunc(d.problems, func(p problem) bool {
		return path == p.path || strings.HasPrefix(path, p.path+".")
	})
}

func (d *decoder) value(node *yaml.Node, v reflect.Value, p *field.Path) {
	node = resolve(node)
	tagged := !strings.HasPrefix(node.Tag, "!!")
	bareAnchor := node.Anchor != "" && node.Tag == "!!null" && node.Value == ""
	if node.Kind == yaml.ScalarNode && (tagged || bareAnchor) {
		d.fail(node, p, "YAML reads a leading ! as a tag and & as an anchor: put the value in quotes")
		return
	}
	if node.Tag == "!!null" && v.Type() == reflect.TypeFor[*v1.Autoscaling]() {
		d.warnings = append(d.warnings, p.String()+" has no effect: it is empty; write {} to turn it on")
	}
	if !spend(d.budget, cost(node)) || node.Tag == "!!null" {
		return
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	if custom, ok := reflect.TypeAssert[json.Unmarshaler](v.Addr()); ok {
		d.custom(node, custom, p)
		return
	}
	if data, ok := reflect.TypeAssert[*[]byte](v.Addr()); ok {
		d.binary(node, data, p)
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		d.structure(node, v, p)
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for _, e := range d.entries(node, p) {
			element := reflect.New(v.Type().Elem()).Elem()
			d.value(e.value, element, p.Key(e.key.Value))
			v.SetMapIndex(reflect.ValueOf(e.key.Value).Convert(v.Type().Key()), element)
		}
	case reflect.Slice:
		if node.Kind != yaml.SequenceNode {
			d.fail(node, p, "expected a list, found %s", d.describe(node))
			return
		}
		v.Set(reflect.MakeSlice(v.Type(), len(node.Content), len(node.Content)))
		for i, item := range node.Content {
			d.value(item, v.Index(i), p.Index(i))
		}
	default:
		d.scalar(node, v, p)
	}
}

func (d *decoder) structure(node *yaml.Node, v reflect.Value, p *field.Path) {
	fields := map[string]reflect.Value{}
	collectFields(v, fields)
	for _, e := range d.entries(node, p) {
		name := e.key.Value
		if target, ok := fields[name]; ok {
			d.value(e.value, target, p.Child(name))
			continue
		}
		known := slices.Sorted(maps.Keys(fields))
		if near := nearest(name, known); near != "" {
			d.fail(e.key, p.Child(name), "unknown field; did you mean %q?", near)
		} else {
			d.fail(e.key, p.Child(name), "unknown field; the fields here are %s", strings.Join(known, ", "))
		}
	}
}

func collectFields(v reflect.Value, into map[string]reflect.Value) {
	for f, value := range v.Fields() {
		switch name, _, _ := strings.Cut(f.Tag.Get("json"), ","); {
		case name == "" && f.Anonymous:
			collectFields(value, into)
		case name != "" && name != "-":
			into[name] = value
		}
	}
}

type entry struct{ key, value *yaml.Node }

// entries lists a mapping's own entries and then those that it merges in with "<<".
func (d *decoder) entries(node *yaml.Node, p *field.Path) []entry {
	if node.Kind != yaml.MappingNode {
		d.fail(node, p, "expected an object, found %s", d.describe(node))
		return nil
	}
	var own, merged []entry
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := resolve(pair[0]), resolve(pair[1])
		switch {
		case !spend(d.budget, cost(key)):
			return nil
		case key.Tag == "!!merge":
			merged = append(merged, d.merge(value, p)...)
		case seen[key.Value]:
			d.fail(key, p.Child(key.Value), "given twice")
		default:
			seen[key.Value] = true
			own = append(own, entry{key, value})
		}
	}
	for _, e := range merged {
		if !seen[e.key.Value] {
			seen[e.key.Value] = true
			own = append(own, e)
		}
	}
	return own
}

func (d *decoder) merge(node *yaml.Node, p *field.Path) []entry {
	if !spend(d.budget, mergeCost) {
		return nil
	}
	if node.Kind != yaml.SequenceNode {
		return d.entries(node, p)
	}
	var all []entry
	for _, item := range node.Content {
		all = append(all, d.merge(resolve(item), p)...)
	}
	return all
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// nearest returns the known name that is closest to a mistyped one, or "".
func nearest(name string, known []string) string {
	best, bestDistance := "", min(len(name)/3+1, 4)+1
	for _, k := range known {
		if distance := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(k)); distance < bestDistance {
			best, bestDistance = k, distance
		}
	}
	return best
}
