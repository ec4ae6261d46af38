package simulate

import (
	"crypto/rand"
	"slices"
	"time"

	"github.com/bellows-vm/bellows/proto/history"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// ReportInterval is how often a runner reports its usage, as a real one does.
const ReportInterval = time.Minute

// meter reports usage for as long as the runner lives.
func (r *runner) meter() {
	ticker := time.NewTicker(ReportInterval)
	defer ticker.Stop()
	for n := int64(1); ; n++ {
		select {
		case <-r.life.Done():
			return
		case now := <-ticker.C:
			r.observed.Update(func(o *runnerapi.Observed) {
				if o.Usage != nil {
					o.Usage = afterWindow(*o.Usage, n, now)
				}
			})
		}
	}
}

// firstUsage has a day's history, spread over many sizes, so that there is enough to recommend from.
func firstUsage(size runnerapi.Size) *runnerapi.Usage {
	var use history.Use
	for hour := range 24 {
		use = use.Plus(history.Sample(time.Now(), time.Hour, size.CPU*units.MilliCPU(1+hour)/48,
			size.Memory*units.Bytes(1+hour)/48))
	}
	return &runnerapi.Usage{
		Boot: rand.Text(), Recent: runnerapi.Size{CPU: size.CPU / 10, Memory: size.Memory / 4}, History: &use,
	}
}

func afterWindow(u runnerapi.Usage, n int64, now time.Time) *runnerapi.Usage {
	seconds := int64(ReportInterval.Seconds())
	u.Records = append(slices.Clip(u.Records), runnerapi.UsageRecord{
		Number: n, Start: now.Add(-ReportInterval), Stop: now, ActiveSeconds: seconds, CPUSeconds: seconds,
	})
	u.History = new(u.History.Plus(history.Sample(now, ReportInterval, u.Recent.CPU, u.Recent.Memory)))
	return &u
}

func acknowledged(u runnerapi.Usage, r runnerapi.UsageReceipt) *runnerapi.Usage {
	u.Records = slices.DeleteFunc(slices.Clone(u.Records), func(record runnerapi.UsageRecord) bool {
		return r.Boot == u.Boot && record.Number <= r.Through
	})
	return &u
}
