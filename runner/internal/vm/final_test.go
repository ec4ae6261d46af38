package vm

import (
	"strings"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/internal/driver"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestTheFinalStateKeepsEveryRecordWithin4KiB(t *testing.T) {
	long := strings.Repeat("<", 5000)
	o := runnerapi.Observed{
		Phase: runnerapi.Ended, Result: &runnerapi.Result{Message: clip(long)}, Usage: &runnerapi.Usage{Boot: "boot"},
		Migration: &runnerapi.Migration{Failure: &runnerapi.Problem{Message: long}},
	}
	for range 13 {
		o.Usage.Records = append(o.Usage.Records,
			runnerapi.UsageRecord{Number: 1e9, Start: time.Now(), Stop: time.Now(), ActiveSeconds: 1e9, CPUSeconds: 1e12})
	}
	data, err := finalState(o)
	if final := driver.Final(data, ""); err != nil || len(data) > 4096 || len(final.Usage.Records) != 13 ||
		final.Result.Message == "" {
		t.Errorf("%d bytes, %v: %s", len(data), err, data)
	}
}
