package report

import "slices"

// Series is one side's samples of one row.
type Series struct {
	Median float64 `json:"median"`
	P95    float64 `json:"p95"`
	// Samples are in the order in which they were taken.
	Samples []float64 `json:"samples"`
}

// summarize needs at least one sample. Its 95th percentile is by nearest rank, so it is a
// value that was seen: the largest, with fewer than 20 samples.
func summarize(samples []float64) Series {
	sorted, n := slices.Sorted(slices.Values(samples)), len(samples)
	return Series{
		Median:  (sorted[(n-1)/2] + sorted[n/2]) / 2,
		P95:     sorted[(95*n+99)/100-1],
		Samples: samples,
	}
}
