package report

import "fmt"

// Cost is something that Bellows uses, and that bare QEMU has no counterpart of.
type Cost struct {
	ID      string `json:"id"`
	Title   string `json:"title"`
	Unit    string `json:"unit"`
	Bellows Series `json:"bellows"`
	// Aim is the highest p95 that is good enough, or zero if the cost is only reported.
	Aim  float64 `json:"aim"`
	Met  bool    `json:"met"`
	Note string  `json:"note,omitempty"`
}

// With returns the cost with its samples, of which there must be one.
func (c Cost) With(samples ...float64) Cost {
	c.Bellows = NewSeries(samples)
	c.Met = c.Aim > 0 && c.Bellows.P95 <= c.Aim
	return c
}

func (r Report) costTable() string {
	cells := [][]string{{labelled("Cost of a VM, median (p95)", r.Environment.Accelerator), "Bellows", "Aim", "Detail"}}
	for _, c := range r.Costs {
		value, aim := fmt.Sprintf("%.2f %s", c.Bellows.Median, c.Unit), ""
		if len(c.Bellows.Samples) > 1 {
			value += fmt.Sprintf(" (%.2f)", c.Bellows.P95)
		}
		if c.Aim > 0 {
			aim = fmt.Sprintf("%.4g %s %s", c.Aim, c.Unit, verdict(c.Met))
		}
		cells = append(cells, []string{c.Title, value, aim, c.Note})
	}
	return markdown(cells)
}
