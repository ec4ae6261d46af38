package app

import (
	"context"
	"time"

	"github.com/gorilla/websocket"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/metrics"
	"github.com/bellows-vm/bellows/runner/internal/network"
	"github.com/bellows-vm/bellows/runner/internal/usage"
)

const (
	liveStatsInterval = time.Second
	sampleTimeout     = 3 * time.Second
)

func (s *server) liveStats(ctx context.Context, conn *websocket.Conn) error {
	ticker := time.NewTicker(liveStatsInterval)
	defer ticker.Stop()
	for before := s.sample(ctx); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		var stats runnerapi.LiveStats
		now, o := s.sample(ctx), s.runner.Observed.Get()
		if now != nil && before != nil {
			machine := s.runner.Machine.Get()
			stats.Use = new(usage.Between(*before, *now, machine.Min.Memory, o.Resources))
			// An emulated guest counts the time for which it was throttled as used.
			if o.Resources.Unenforced == nil {
				stats.Use.CPU = min(stats.Use.CPU, o.Resources.CPU.Burst(machine.CPUBurst))
			}
		}
		if m := o.Migration; m != nil && m.Step != runnerapi.StepCompleted && m.Step != runnerapi.StepFailed {
			stats.Migration = m
		}
		before = now
		if err := conn.WriteJSON(stats); err != nil {
			return err
		}
	}
}

func (s *server) sample(ctx context.Context) *guestapi.Signals {
	if s.runner.Observed.Get().Phase != runnerapi.Running {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	signals, err := s.runner.Agent.Sample(ctx)
	if err != nil {
		return nil
	}
	return &signals
}

// metricsState sends the guest no request, since anyone may scrape.
func (s *server) metricsState() (m metrics.State, err error) {
	m.Observed = s.runner.Observed.Get()
	machine := s.runner.Machine.Get()
	if last, _ := s.runner.Usage.Last(); m.Observed.Phase == runnerapi.Running && !last.At.IsZero() {
		use := usage.Between(last.Signals, last.Signals, machine.Min.Memory, m.Observed.Resources)
		m.Guest = &metrics.Guest{Age: time.Since(last.At), Used: use.Memory, Cache: use.Cache, Activity: last.Activity}
	}
	if machine.CountTraffic {
		m.Traffic, err = network.ReadTraffic()
	}
	return m, err
}
