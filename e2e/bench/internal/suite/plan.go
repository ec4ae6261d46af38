// Package suite says what the benchmark measures, and has the two sides take turns at it.
package suite

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/bellows-vm/bellows/e2e/bench/internal/kube"
	"github.com/bellows-vm/bellows/e2e/bench/internal/report"
)

// RowIDs lists every row.
func RowIDs() (ids []string) {
	for _, s := range scenarios {
		for _, row := range s.rows {
			ids = append(ids, row.ID)
		}
	}
	for _, r := range reactions {
		ids = append(ids, r.ID)
	}
	return slices.Concat(slices.Compact(ids), []string{tracesRow}, kube.RowIDs(), []string{FleetRow})
}

// Plan is a choice of rows and rounds.
type Plan struct {
	rows   []string
	rounds int
}

// NewPlan checks the choice.
func NewPlan(rows []string, rounds int) (Plan, error) {
	if rounds < 1 {
		return Plan{}, fmt.Errorf("there must be at least 1 round, not %d", rounds)
	}
	for _, id := range rows {
		if !slices.Contains(RowIDs(), id) {
			return Plan{}, fmt.Errorf("there is no row %q: choose from %s", id, strings.Join(RowIDs(), ", "))
		}
	}
	return Plan{rows, rounds}, nil
}

func (p Plan) wants(m report.Metric) bool { return slices.Contains(p.rows, m.ID) }

// Run measures the programs in bin with the Postgres image at source. It must be called in
// a network namespace of its own.
func (p Plan) Run(ctx context.Context, bin, source string, progress io.Writer) (r report.Report, err error) {
	rig, err := newRig(ctx, bin, source)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, rig.host.Close()) }()
	r = report.Report{Environment: rig.environment, Rounds: p.rounds}
	for _, s := range scenarios {
		if !slices.ContainsFunc(s.rows, p.wants) {
			continue
		}
		fmt.Fprintf(progress, "Measuring %s ", s.name())
		bellows, bare := &player{name: "Bellows", side: rig.bellows}, &player{name: "bare QEMU", side: rig.bare}
		err := s.alternate(ctx, p.rounds, []*player{bellows, bare}, progress)
		if fmt.Fprintln(progress); err != nil {
			return r, fmt.Errorf("%s: %w", s.name(), err)
		}
		for i, metric := range s.rows {
			if p.wants(metric) {
				r.Rows = append(r.Rows, report.Compare(metric, bellows.column(i), bare.column(i)))
			}
		}
	}
	for _, reaction := range reactions {
		if !slices.Contains(p.rows, reaction.ID) {
			continue
		}
		fmt.Fprintf(progress, "Measuring %s (%s) ", reaction.ID, reaction.load)
		row, err := reaction.measure(ctx, rig, p.rounds, progress)
		if fmt.Fprintln(progress); err != nil {
			return r, fmt.Errorf("%s (%s): %w", reaction.ID, reaction.load, err)
		}
		r.Scaling = append(r.Scaling, row)
	}
	return r, nil
}
