package report

import (
	"fmt"
	"slices"
)

// Reaction is something that a VM does by itself, whose aims are times in milliseconds.
type Reaction struct {
	ID        string  `json:"id"`
	Title     string  `json:"title"`
	MedianAim float64 `json:"medianAim"`
	// P99Aim is zero if there is none.
	P99Aim float64 `json:"p99Aim,omitempty"`
}

// ScalingRow is a reaction as it was measured.
type ScalingRow struct {
	Reaction
	Bellows Series  `json:"bellows"`
	P99     float64 `json:"p99"`
	// Early counts the growths that came before their cause, and so are not samples.
	Early int `json:"early"`
	// Bare, unless nil, is the same step on bare QEMU, which is told when to take it.
	Bare *Series `json:"bare,omitempty"`
	Met  bool    `json:"met"`
}

// Judge makes a row from at least one sample. There need be none of bare QEMU.
func Judge(r Reaction, samples []float64, early int, bare []float64) ScalingRow {
	row := ScalingRow{
		Reaction: r, Bellows: NewSeries(samples), P99: percentile(slices.Sorted(slices.Values(samples)), 99), Early: early,
	}
	if len(bare) > 0 {
		row.Bare = new(NewSeries(bare))
	}
	row.Met = row.medianMet() && row.p99Met()
	return row
}

func (r ScalingRow) medianMet() bool { return r.Bellows.Median < r.MedianAim }

func (r ScalingRow) p99Met() bool { return r.P99Aim == 0 || r.P99 < r.P99Aim }

func (r Report) scalingTable() string {
	cells := [][]string{{labelled("Autoscaling, median (p99)", r.Environment.Accelerator), "Bellows", "Samples",
		"Bare QEMU's plug", "Aim"}}
	for _, row := range r.Scaling {
		samples, bare := fmt.Sprint(len(row.Bellows.Samples)), ""
		if row.Early > 0 {
			samples += fmt.Sprintf(", and %d grew early", row.Early)
		}
		if row.Bare != nil {
			bare = fmt.Sprintf("%.0f ms", row.Bare.Median)
		}
		aim := fmt.Sprintf("%.0f ms %s", row.MedianAim, verdict(row.medianMet()))
		if row.P99Aim > 0 {
			aim += fmt.Sprintf(" (%.0f %s)", row.P99Aim, verdict(row.p99Met()))
		}
		cells = append(cells,
			[]string{row.Title, fmt.Sprintf("%.0f ms (%.0f)", row.Bellows.Median, row.P99), samples, bare, aim})
	}
	return markdown(cells)
}
