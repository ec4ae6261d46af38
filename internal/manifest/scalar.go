package manifest

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func (d *decoder) scalar(node *yaml.Node, v reflect.Value, p *field.Path) {
	switch {
	case v.Kind() == reflect.String && node.Kind == yaml.ScalarNode:
		v.SetString(node.Value)
		if node.Tag != "!!str" && node.Tag != "!!timestamp" {
			d.warnings = append(d.warnings, fmt.Sprintf("%s is read as %s; put it in quotes for kubectl", p, d.text(node)))
		}
	case v.Kind() == reflect.String:
		d.fail(node, p, "expected text, found %s", d.describe(node))
	case v.Kind() == reflect.Bool:
		var b *bool
		if unquoted(node).Decode(&b) != nil || b == nil {
			d.fail(node, p, "expected true or false, found %s", d.describe(node))
			return
		}
		v.SetBool(*b)
	case v.CanInt():
		n, ok := wholeNumber(node)
		if !ok || v.OverflowInt(n) {
			d.fail(node, p, "expected a whole number, found %s", d.describe(node))
			return
		}
		v.SetInt(n)
	default:
		d.fail(node, p, "cannot be set in a manifest")
	}
}

// wholeNumber reads a bare number as kubectl does, where 0644 is octal, and a quoted one
// as decimal.
func wholeNumber(node *yaml.Node) (n int64, ok bool) {
	if node.Tag == "!!int" {
		err := node.Decode(&n)
		return n, err == nil
	}
	if n, err := strconv.ParseInt(node.Value, 10, 64); err == nil {
		return n, true
	}
	f, err := strconv.ParseFloat(node.Value, 64)
	return int64(f), err == nil && f == float64(int64(f))
}

func unquoted(node *yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: node.Kind, Value: node.Value, Content: node.Content}
}

// custom fills a type that has its own JSON form, such as a quantity or a time.
func (d *decoder) custom(node *yaml.Node, into json.Unmarshaler, p *field.Path) {
	if _, serverOwned := into.(*metav1.FieldsV1); serverOwned {
		return
	}
	if node.Kind != yaml.ScalarNode {
		d.fail(node, p, "expected one value, found %s", d.describe(node))
		return
	}
	if q, ok := into.(*resource.Quantity); ok {
		parsed, err := v1.ParseQuantity(node.Value)
		if err != nil {
			d.fail(node, p, "%v", err)
		}
		*q = parsed
		return
	}
	data := []byte(node.Value)
	if node.Tag != "!!int" || !json.Valid(data) {
		data, _ = json.Marshal(node.Value)
	}
	err := into.UnmarshalJSON(data)
	if _, isDuration := into.(*metav1.Duration); err != nil && isDuration {
		d.fail(node, p, "expected a duration such as 30s, 5m or 24h, found %s", describe(node))
	} else if err != nil {
		d.fail(node, p, "%v", err)
	}
}

func (d *decoder) text(node *yaml.Node) string {
	if d.secret {
		return "text"
	}
	return fmt.Sprintf("the text %q", node.Value)
}

func (d *decoder) describe(node *yaml.Node) string {
	if d.secret && node.Kind == yaml.ScalarNode {
		return "a value"
	}
	return describe(node)
}

func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "an object"
	case yaml.SequenceNode:
		return "a list"
	default:
		return fmt.Sprintf("%.60q", node.Value)
	}
}
