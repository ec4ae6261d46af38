package suite

import (
	"context"
	"fmt"
	"time"

	"github.com/bellows-vm/bellows/e2e/bench/internal/report"
	"github.com/bellows-vm/bellows/e2e/bench/internal/subject"
	"github.com/bellows-vm/bellows/proto/units"
)

// scenario is something that is done to each side in turn, and the rows that come of it.
type scenario struct {
	rows []report.Metric
	// freshVM boots a VM for each round. Otherwise each side keeps one for all rounds.
	freshVM bool
	// prepare, if set, is called once for each VM.
	prepare func(context.Context, guest) error
	// measure returns a sample for each row.
	measure func(context.Context, guest) ([]float64, error)
}

// guest is a VM and the time that it took to start.
type guest struct {
	subject.VM
	startedIn time.Duration
}

// scenarios are the comparisons with bare QEMU. To add a row, add it here.
var scenarios = []scenario{
	{
		rows:    []report.Metric{latency("start", "Start to workload")},
		freshVM: true,
		measure: func(_ context.Context, g guest) ([]float64, error) { return millis(g.startedIn), nil },
	},
	{
		rows:    []report.Metric{latency("plug", "+1 GiB"), latency("unplug", "-1 GiB")},
		prepare: awaitPostgres,
		measure: resizeMemory,
	},
	{
		rows: []report.Metric{latency("vcpu", "+1 vCPU")},
		// Under emulation a vCPU is never deleted, so only its first addition is a hot-add.
		freshVM: true,
		prepare: awaitPostgres,
		measure: addVCPU,
	},
	{
		rows:    []report.Metric{latency("pause", "Migration pause")},
		prepare: func(ctx context.Context, g guest) error { return g.Postgres().Init(ctx) },
		measure: migrateUnderLoad,
	},
}

func latency(id, title string) report.Metric {
	return report.Metric{ID: id, Title: title, Unit: "ms", Aim: 1.5}
}

func millis(durations ...time.Duration) (samples []float64) {
	for _, d := range durations {
		samples = append(samples, float64(d.Microseconds())/1000)
	}
	return samples
}

func resizeMemory(ctx context.Context, g guest) ([]float64, error) {
	var took []time.Duration
	for _, size := range []units.Bytes{subject.BootMemory + units.GiB, subject.BootMemory} {
		began := time.Now()
		if err := g.SetMemory(ctx, size); err != nil {
			return nil, err
		}
		took = append(took, time.Since(began))
		// A guest goes on tidying up after it has confirmed, which must not delay the next sample.
		if err := awaitPostgres(ctx, g); err != nil {
			return nil, err
		}
	}
	return millis(took...), nil
}

func addVCPU(ctx context.Context, g guest) ([]float64, error) {
	began := time.Now()
	err := g.AddVCPU(ctx)
	return millis(time.Since(began)), err
}

func migrateUnderLoad(ctx context.Context, g guest) ([]float64, error) {
	client, err := g.Postgres().Start(ctx)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	began := time.Now()
	if err := g.Migrate(ctx); err != nil {
		return nil, err
	}
	// The window goes on past the command, to catch a stall that comes after it has returned.
	if err := client.AwaitCommits(ctx); err != nil {
		return nil, err
	}
	ended := time.Now()
	seen, err := client.Stop()
	if err == nil && seen.Failed > 0 {
		err = fmt.Errorf("%d transactions failed", seen.Failed)
	}
	return millis(seen.LongestGap(began, ended)), err
}
