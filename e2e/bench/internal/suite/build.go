package suite

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/bellows-vm/bellows/e2e/bench/internal/bare"
	"github.com/bellows-vm/bellows/e2e/bench/internal/report"
	"github.com/bellows-vm/bellows/e2e/internal/host"
)

const buildRow = "build"

// measureBuild has vm-builder and the plain tools take turns at converting the Postgres image.
func measureBuild(ctx context.Context, s *session) error {
	layer, err := bare.OnlyLayer(s.source)
	if err != nil {
		return err
	}
	type converter struct {
		convert func(dir string) error
		took    []time.Duration
	}
	bellows := &converter{convert: func(dir string) error {
		cmd := s.host.Command(ctx, "vm-builder", "--no-docker", "--src", s.source, "--file", "disk.qcow2")
		cmd.Dir = dir
		_, err := host.Output(cmd)
		return err
	}}
	tools := &converter{convert: func(dir string) error { return bare.Convert(ctx, layer, dir) }}
	order := []*converter{bellows, tools}
	for range s.fewRounds() {
		for _, c := range order {
			dir, err := os.MkdirTemp(s.host.Home, "")
			if err != nil {
				return err
			}
			began := time.Now()
			err = c.convert(dir)
			c.took = append(c.took, time.Since(began))
			if err := errors.Join(err, os.RemoveAll(dir)); err != nil {
				return err
			}
		}
		slices.Reverse(order)
		s.tick()
	}
	metric := latency(buildRow, "vm-builder, against plain tools", 1.3)
	s.report.Rows = append(s.report.Rows, report.Compare(metric, millis(bellows.took...), millis(tools.took...)))
	return nil
}
