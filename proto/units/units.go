// Package units gives the quantities in the protocols their types. It depends on nothing,
// so that the guest agent and the runner stay small.
package units

import (
	"strconv"
	"time"
)

// Bytes is an amount of memory or storage.
type Bytes int64

// Binary multiples of a byte.
const (
	KiB Bytes = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// String uses the largest binary suffix that is exact, as Kubernetes does: 1536Mi, 2Gi.
func (b Bytes) String() string {
	suffix := ""
	for _, next := range []string{"Ki", "Mi", "Gi", "Ti"} {
		if b == 0 || b%1024 != 0 {
			break
		}
		b, suffix = b/1024, next
	}
	return strconv.FormatInt(int64(b), 10) + suffix
}

// RoundUp returns the smallest multiple of step that is at least b.
func (b Bytes) RoundUp(step Bytes) Bytes { return (b + step - 1).RoundDown(step) }

// RoundDown returns the largest multiple of step that is at most b, for b >= 0.
func (b Bytes) RoundDown(step Bytes) Bytes { return b / step * step }

// MilliCPU is an amount of CPU in thousandths of a core.
type MilliCPU int64

// CPU is one whole core.
const CPU MilliCPU = 1000

// VCPUs returns how many vCPUs it takes to supply m.
func (m MilliCPU) VCPUs() int { return int((m + CPU - 1) / CPU) }

// Whole reports whether m has no fraction.
func (m MilliCPU) Whole() bool { return m%CPU == 0 }

// String prints cores as a decimal number: 0.25, 2.
func (m MilliCPU) String() string {
	return strconv.FormatFloat(float64(m)/float64(CPU), 'f', -1, 64)
}

// Millis is a duration that travels as whole milliseconds.
type Millis int64

// ToMillis truncates d.
func ToMillis(d time.Duration) Millis { return Millis(d.Milliseconds()) }

// Duration converts m.
func (m Millis) Duration() time.Duration { return time.Duration(m) * time.Millisecond }

// Micros is a duration that travels as whole microseconds.
type Micros int64

// ToMicros truncates d.
func ToMicros(d time.Duration) Micros { return Micros(d.Microseconds()) }

// Duration converts m.
func (m Micros) Duration() time.Duration { return time.Duration(m) * time.Microsecond }

// Percent is a share in hundredths.
type Percent int

// Fraction returns 1 for 100%.
func (p Percent) Fraction() float64 { return float64(p) / 100 }

func (p Percent) String() string { return strconv.Itoa(int(p)) + "%" }

// Burst returns m with an allowance on top, as far as the vCPUs for m can use it.
func (m MilliCPU) Burst(allowance MilliCPU) MilliCPU {
	return min(m+allowance, MilliCPU(m.VCPUs())*CPU)
}
