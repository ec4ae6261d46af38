package v1

import (
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/bellows-vm/bellows/proto/units"
)

var (
	looseSize = regexp.MustCompile(`(?i)^\s*([0-9.]+)\s*([kmgt])i?b?\s*$`)
	// Parsing a quantity takes time that grows with its exponent.
	hugeExponent = regexp.MustCompile(`[eE][-+]?[0-9]{3,}`)
)

// ParseQuantity reads a Kubernetes quantity. Its error suggests the right spelling.
func ParseQuantity(text string) (resource.Quantity, error) {
	if !hugeExponent.MatchString(text) {
		if q, err := resource.ParseQuantity(text); err == nil {
			return q, nil
		}
	}
	if m := looseSize.FindStringSubmatch(text); m != nil {
		return resource.Quantity{}, fmt.Errorf("%q is not a quantity; did you mean %s%si?", text, m[1], strings.ToUpper(m[2]))
	}
	return resource.Quantity{}, fmt.Errorf("%q is not a quantity such as 512Mi or 2Gi", text)
}

// Quantity returns b in the API's type.
func Quantity(b units.Bytes) resource.Quantity {
	return *resource.NewQuantity(int64(b), resource.BinarySI)
}
