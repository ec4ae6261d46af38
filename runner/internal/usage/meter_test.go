package usage

import (
	"encoding/json"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// books see every record that any meter offers.
type books struct {
	t       *testing.T
	boot    string
	records map[int64]runnerapi.UsageRecord
}

func (b *books) meter(cpu units.MilliCPU) *Meter {
	m := &Meter{Report: func(boot string, records []runnerapi.UsageRecord) {
		b.boot = boot
		if len(records) > maxRecords+1 {
			b.t.Errorf("%d records wait", len(records))
		}
		for _, r := range records {
			if before, again := b.records[r.Number]; again && before != r {
				b.t.Errorf("%+v was offered as %+v before", r, before)
			}
			b.records[r.Number] = r
		}
	}}
	m.Resize(cpu)
	return m
}

func TestNoSecondIsLostOrDoubled(t *testing.T) {
	for seed := range uint64(100) {
		// Sleeping only moves the bubble's clock.
		synctest.Test(t, func(t *testing.T) {
			random, b := rand.New(rand.NewPCG(seed, 0)), &books{t: t, records: map[int64]runnerapi.UsageRecord{}}
			cpu, paused := units.MilliCPU(250), false
			var active, compute int64
			pass := func() {
				ms := random.Int64N([]int64{900, 200_000, 8 * 3600_000}[random.IntN(21)/10])
				time.Sleep(time.Duration(ms) * time.Millisecond)
				synctest.Wait()
				if !paused {
					active, compute = active+ms, compute+ms*int64(cpu)
				}
			}
			m := b.meter(cpu)
			m.Start(nil, time.Now())
			for range 100 {
				pass()
				switch random.IntN(6) {
				case 0:
					cpu = units.MilliCPU(10 + random.IntN(4000))
					m.Resize(cpu)
				case 1:
					if seed%4 != 0 {
						m.Acknowledge(runnerapi.UsageReceipt{Boot: b.boot, Through: int64(len(b.records) - random.IntN(3))})
					}
				case 2:
					paused = !paused
					if paused {
						m.Pause()
					} else {
						m.Resume()
					}
				case 3:
					m.Hold()
					pass()
					m.Release()
				case 4:
					if paused {
						continue
					}
					data, _ := json.Marshal(m.Hold())
					var offer MeterState
					if err := json.Unmarshal(data, &offer); err != nil {
						t.Fatal(err)
					}
					at, source := time.Now(), m
					pass()
					m = b.meter(cpu)
					m.Start(&offer, at)
					pass()
					source.timer.Stop()
				}
			}
			m.End()
			m.timer.Stop()

			var gotActive, gotCompute int64
			for n := range int64(len(b.records)) {
				r := b.records[n+1]
				if r.Number == 0 || r.Start.Before(b.records[n].Stop) || r.Stop.Before(r.Start) {
					t.Fatalf("seed %d: %+v follows %+v", seed, r, b.records[n])
				}
				gotActive, gotCompute = gotActive+r.ActiveSeconds, gotCompute+r.CPUSeconds
			}
			if gotActive != active/1000 || gotCompute != compute/cpuSecond {
				t.Errorf("seed %d: %d s and %d CPU s, want %d and %d", seed, gotActive, gotCompute, active/1000, compute/cpuSecond)
			}
		})
	}
}

func TestWindowsWidenWhileRecordsWait(t *testing.T) {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	at := func(d time.Duration) Instant { return Instant{Clock: units.ToMillis(d), Wall: start.Add(d)} }
	s := MeterState{Boot: "b"}.Advance(at(0), units.CPU)
	for d := time.Minute; d <= 100*time.Hour; d += time.Minute {
		s = s.Tick(at(d))
	}
	if n := len(s.Records); n != maxRecords || s.Records[0].ActiveSeconds != 60 || s.Since.Sub(start) < 34*time.Hour {
		t.Errorf("records: %+v", s.Records)
	}
	if n := len(s.Acknowledge(runnerapi.UsageReceipt{Boot: "another", Through: 5}).Records); n != maxRecords {
		t.Errorf("another boot's receipt left %d records", n)
	}
}

func TestAWallClockThatIsSetBackChangesNoAmount(t *testing.T) {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	s := MeterState{Boot: "b"}.Advance(Instant{Wall: start}, 2*units.CPU).
		Tick(Instant{Clock: 180_000, Wall: start.Add(-time.Hour)})
	if want := (runnerapi.UsageRecord{
		Number: 1, Start: start, Stop: start, ActiveSeconds: 180, CPUSeconds: 360,
	}); len(s.Records) != 1 || s.Records[0] != want {
		t.Errorf("records: %+v", s.Records)
	}
}
