package history

import "math"

const (
	// ratio is a bucket's upper bound divided by its lower bound. Stored histograms depend on it.
	ratio = 1.1
	// buckets is enough to cover one unit up to any machine's size.
	buckets = 160
)

// Histogram says for how long an amount was at each level. Bucket i holds the amounts up to
// 1.1^i units that no lower bucket does.
type Histogram struct {
	// First is the number of the first bucket in Weights.
	First int32 `json:"first,omitempty"`
	// Weights are milliseconds, after decay.
	Weights []int64 `json:"weights,omitempty"`
}

func single(amount float64, weight int64) Histogram {
	bucket := math.Ceil(math.Log(max(amount, 1)) / math.Log(ratio))
	return Histogram{First: int32(min(bucket, buckets-1)), Weights: []int64{weight}}
}

type dense [buckets]int64

// add leaves out what is out of range, since a stored histogram may have been edited.
func (d *dense) add(h Histogram, factor float64) {
	const most = 1 << 48
	for i, weight := range h.Weights {
		if bucket := int(h.First) + i; bucket >= 0 && bucket < buckets {
			d[bucket] += int64(float64(min(max(weight, 0), most)) * factor)
		}
	}
}

// blend returns the sum of two histograms, each times its factor.
func blend(a Histogram, ofA float64, b Histogram, ofB float64) Histogram {
	var d dense
	d.add(a, ofA)
	d.add(b, ofB)
	first, end := 0, buckets
	for end > 0 && d[end-1] == 0 {
		end--
	}
	for first < end && d[first] == 0 {
		first++
	}
	return Histogram{First: int32(first), Weights: append([]int64(nil), d[first:end]...)}
}

// quantile returns the upper end of the bucket up to which that share of the weight lies.
func (h Histogram) quantile(share float64) float64 {
	var d dense
	d.add(h, 1)
	var total, below int64
	for _, weight := range d {
		total += weight
	}
	for bucket, weight := range d {
		below += weight
		if weight > 0 && float64(below) >= share*float64(total) {
			return math.Pow(ratio, float64(bucket))
		}
	}
	return 0
}
