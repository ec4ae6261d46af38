package report

import (
	"cmp"
	"fmt"
	"strings"
)

// ClusterRow is a time on a cluster, whose aim is a time too.
type ClusterRow struct {
	ID      string `json:"id"`
	Title   string `json:"title"`
	Unit    string `json:"unit"`
	Bellows Series `json:"bellows"`
	Parts   []Part `json:"parts,omitempty"`
	// Aim is the highest median that is good enough: the parts' medians and a margin.
	Aim float64 `json:"aim"`
	Met bool    `json:"met"`
}

// Part is a time that an aim allows for.
type Part struct {
	Title string `json:"title"`
	Series
}

// Budget makes a row from at least one sample, in milliseconds.
func Budget(id, title string, samples []float64, margin float64, parts ...Part) ClusterRow {
	row := ClusterRow{ID: id, Title: title, Unit: "ms", Bellows: NewSeries(samples), Parts: parts, Aim: margin}
	for _, p := range parts {
		row.Aim += p.Median
	}
	row.Met = row.Bellows.Median <= row.Aim
	return row
}

func (r Report) clusterAccelerator() string {
	return cmp.Or(r.ClusterAccelerator, r.Environment.Accelerator)
}

func (r Report) clusterTable() string {
	cells := [][]string{{labelled("On a cluster, median (p95)", r.clusterAccelerator()), "Bellows", "Baseline", "Aim"}}
	for _, row := range r.Cluster {
		var parts []string
		for _, p := range row.Parts {
			parts = append(parts, p.Title+" "+p.format(row.Unit))
		}
		cells = append(cells, []string{
			row.Title, row.Bellows.format(row.Unit), strings.Join(parts, ", "), fmt.Sprintf("%.0f %s %s",
				row.Aim, row.Unit, verdict(row.Met)),
		})
	}
	return markdown(cells)
}
