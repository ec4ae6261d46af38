package v1

import (
	"encoding/json"
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/bellows-vm/bellows/proto/units"
)

// CPU is a number of cores, written as 1, 0.25, "0.25" or 250m.
// A field of this type needs the markers Schemaless and XIntOrString.
type CPU units.MilliCPU

// ParseCPU reads a number of cores. It refuses zero, so that zero can mean "left out".
func ParseCPU(text string) (CPU, error) {
	q, err := ParseQuantity(text)
	if err != nil {
		return 0, fmt.Errorf("%q is not a number of CPUs: write 2, 0.25 or 250m", text)
	}
	if q.Sign() <= 0 || q.CmpInt64(1_000_000) > 0 {
		return 0, fmt.Errorf("%s CPUs is out of range: use %s to %s", text, MinCPU, MaxCPU)
	}
	milli := q.MilliValue()
	if q.Cmp(*resource.NewMilliQuantity(milli, resource.DecimalSI)) != 0 {
		return 0, fmt.Errorf("%s CPUs is finer than 1m, a thousandth of a core", text)
	}
	return CPU(milli), nil
}

// Milli returns c in the protocols' type.
func (c CPU) Milli() units.MilliCPU { return units.MilliCPU(c) }

// String prints cores as a decimal number.
func (c CPU) String() string { return c.Milli().String() }

// MarshalJSON writes a number when c is whole, and else a string such as "250m".
func (c CPU) MarshalJSON() ([]byte, error) {
	if c.Milli().Whole() {
		return json.Marshal(c.Milli().VCPUs())
	}
	return json.Marshal(strconv.FormatInt(int64(c), 10) + "m")
}

// UnmarshalJSON reads a number or a string.
func (c *CPU) UnmarshalJSON(data []byte) error {
	text := string(data)
	if text == "null" {
		return nil
	}
	if unquoted, err := strconv.Unquote(text); err == nil {
		text = unquoted
	}
	parsed, err := ParseCPU(text)
	if err != nil {
		return err
	}
	*c = parsed
	return nil
}
