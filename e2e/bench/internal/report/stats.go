package report

import "slices"

// Series is one side's samples of one row.
type Series struct {
	Median float64 `json:"median"`
	P95    float64 `json:"p95"`
	// Samples are in the order in which they were taken.
	Samples []float64 `json:"samples"`
}

// summarize needs at least one sample.
func summarize(samples []float64) Series {
	sorted, n := slices.Sorted(slices.Values(samples)), len(samples)
	return Series{
		Median:  (sorted[(n-1)/2] + sorted[n/2]) / 2,
		P95:     percentile(sorted, 95),
		Samples: samples,
	}
}

// percentile is by nearest rank, so it is a value that was seen. The 95th is the largest
// with fewer than 20 samples, and the 99th with fewer than 100.
func percentile(sorted []float64, p int) float64 { return sorted[(p*len(sorted)+99)/100-1] }
