package format

import (
	"testing"

	"github.com/bellows-vm/bellows/proto/units"
)

func TestRoughly(t *testing.T) {
	for size, want := range map[units.Bytes]string{
		0: "0Mi", 412*units.MiB + 7: "412Mi", units.GiB: "1Gi", 1280 * units.MiB: "1.25Gi", 10 * units.GiB: "10Gi",
		100*units.GiB + 512*units.MiB: "100.5Gi",
	} {
		if got := Roughly(size); got != want {
			t.Errorf("Roughly(%d) = %s, want %s", size, got, want)
		}
	}
}
