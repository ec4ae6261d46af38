package disk

import (
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/proto/units"
)

func TestVirtualSize(t *testing.T) {
	// header returns that of a 1 GiB image of version 3, with some bytes replaced.
	header := func(changes map[int]byte) string {
		h := make([]byte, 104)
		copy(h, "QFI\xfb\x00\x00\x00\x03")
		h[28] = 0x40
		for offset, b := range changes {
			h[offset] = b
		}
		return string(h)
	}
	for name, c := range map[string]struct{ data, refusal string }{
		"plain":                     {header(nil), ""},
		"dirty, with zstd":          {header(map[int]byte{79: 0b1001}), ""},
		"version 2 has no features": {header(map[int]byte{7: 2, 79: 0b100}), ""},
		"external data file":        {header(map[int]byte{79: 0b100}), "external data file"},
		"empty":                     {"", "not a qcow2 file"},
		"cut short":                 {header(nil)[:79], "not a qcow2 file"},
		"another format":            {header(map[int]byte{0: 'K'}), "not a qcow2 file"},
		"no size":                   {header(map[int]byte{28: 0}), "not a qcow2 file"},
		"negative size":             {header(map[int]byte{24: 0x80}), "not a qcow2 file"},
	} {
		size, err := virtualSize(strings.NewReader(c.data))
		if c.refusal == "" && (err != nil || size != units.GiB) ||
			c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%s: got %s, %v", name, size, err)
		}
	}
}
