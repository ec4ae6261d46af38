package procfs

import (
	"bytes"

	"github.com/bellows-vm/bellows/proto/units"
)

// Pressure reads a pressure file. It returns for how long some tasks have waited, and for
// how long all have.
func Pressure(text []byte) (some, full units.Micros) {
	first, second, _ := bytes.Cut(text, []byte("\n"))
	return units.Micros(Field(first, "total")), units.Micros(Field(second, "total"))
}

// Stolen reads /proc/stat. It returns for how long the host has kept the vCPUs waiting,
// which only KVM tells, and how many online vCPUs stat lists.
func Stolen(stat []byte) (stolen units.Micros, vcpus int) {
	const column, tick = 8, 10_000
	var ticks int64
	rest := bytes.TrimPrefix(stat, []byte("cpu"))
	for range column {
		ticks, rest = number(rest)
	}
	return units.Micros(ticks * tick), bytes.Count(stat, []byte("\ncpu"))
}
