package vm

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/internal/driver"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestResults(t *testing.T) {
	const panicked = "[ 1.0] Kernel panic - not syncing: Attempted to kill init!\r\n[ 1.1] CPU: 0\r\n"
	for _, c := range []struct {
		result runnerapi.Result
		want   string
	}{
		{workloadResult(&guestapi.Exit{}), "Completed (0): the workload exited with code 0"},
		{workloadResult(&guestapi.Exit{Code: 3}), "WorkloadFailed (3): the workload exited with code 3"},
		{workloadResult(&guestapi.Exit{Code: 137, OOMKilled: true}),
			"OOMKilled (137): the workload was killed because the guest ran out of memory"},
		{workloadResult(nil), "GuestHalted: the guest halted without saying how its workload ended"},
		{stopResult(nil), "Stopped: the VM was stopped"},
		{stopResult(&guestapi.Exit{Code: 143}), "Stopped (143): the VM was stopped"},
		{stopResult(&guestapi.Exit{Code: 137, OOMKilled: true}), "Stopped (137): the VM was stopped"},
		{stopResult(&guestapi.Exit{Code: 137}),
			"Stopped (137): the VM was stopped; the workload did not end within its grace period, and was killed"},
		{startFailure(errors.New("no QEMU")), "StartFailed: no QEMU"},
		{startFailure(&guestapi.Error{Message: "no disk"}), "StartFailed: no disk"},
		{startFailure(fmt.Errorf("start: %w", &guestapi.Error{Message: "no sh", ExitCode: 127})),
			"StartFailed (127): start: no sh"},
		{crashResult(errors.New("QEMU ended (signal: killed)"), panicked), "QEMUFailed: QEMU ended (signal: killed)"},
		{crashResult(nil, "reboot: Power down\r\n"), "GuestHalted: the guest halted, powered off or rebooted"},
		{crashResult(nil, panicked), "GuestPanicked: the guest's kernel panicked: Attempted to kill init!"},
		{crashResult(nil, "bellows-agent: fatal: no\x1b[2Jroot\r\n"+panicked),
			"GuestPanicked: the guest's kernel panicked: its agent failed: no [2Jroot"},
	} {
		got := c.result.Reason
		if code := c.result.ExitCode; code != nil {
			got += fmt.Sprintf(" (%d)", *code)
		}
		got += ": " + c.result.Message
		if got != c.want {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
}

func TestClipKeepsWholeCharacters(t *testing.T) {
	if got := clip(strings.Repeat("€", 400)); got != strings.Repeat("€", 333)+"..." {
		t.Errorf("got %q", got)
	}
}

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
	if final := driver.ParseFinalState(data, ""); err != nil || len(data) > 4096 || len(final.Usage.Records) != 13 ||
		final.Result.Message == "" {
		t.Errorf("%d bytes, %v: %s", len(data), err, data)
	}
}
