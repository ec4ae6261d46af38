package v1

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func TestIOLimitsAreZeroOrWithinBounds(t *testing.T) {
	q := func(text string) *resource.Quantity { return new(resource.MustParse(text)) }
	for want, l := range map[string]IOLimits{
		"[]": {
			DiskIOPS: 10, DiskBandwidth: q("128Ki"), IngressBandwidth: q("1Ti"), EgressBandwidth: q("0"),
		},
		"diskIOPS: Invalid value: -1: must be":  {DiskIOPS: -1},
		"diskIOPS: Invalid value: 9: must be":   {DiskIOPS: 9},
		`diskBandwidth: Invalid value: "100"`:   {DiskBandwidth: q("100")},
		`ingressBandwidth: Invalid value: "1m"`: {IngressBandwidth: q("1m")},
		`egressBandwidth: Invalid value: "2Ti"`: {EgressBandwidth: q("2Ti")},
		"(bytes a second), or 0 for no limit":   {EgressBandwidth: q("-1Mi")},
	} {
		if got := fmt.Sprint(l.validate(field.NewPath("ioLimits"))); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
