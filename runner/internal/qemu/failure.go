package qemu

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/bellows-vm/bellows/internal/qmp"
)

// exitTimeout is how long QEMU may take from closing its monitor to having ended.
const exitTimeout = 10 * time.Second

// exitError is how QEMU ended, with its last words. It is a qmp.ErrClosed.
type exitError string

func (e exitError) Error() string      { return string(e) }
func (exitError) Is(target error) bool { return target == qmp.ErrClosed }

// Failure waits for QEMU to end, and says how it did in QEMU's own words. It is nil if
// QEMU ended as it does when the guest halts.
func (p *Process) Failure() error {
	err := p.Wait()
	<-p.consoleDrained
	message := "QEMU ended"
	switch {
	case p.stoppedByKVM.Load():
		message = "KVM stopped the guest, which cannot be resumed"
	case err != nil:
		message += " (" + err.Error() + ")"
	case !strings.Contains(p.stderr.String(), "terminating on signal"):
		return nil
	}
	if words := stderrSummary(p.stderr.String()); words != "" {
		message += ": " + words
	}
	return exitError(message)
}

// ErrHalted stands in for a nil Failure where any exit of QEMU is an error.
var ErrHalted error = exitError("QEMU ended (exit status 0), as it does when the guest halts")

// explainClosed is what a command fails with once the monitor has closed.
func (p *Process) explainClosed() error {
	select {
	case <-p.Done():
		return cmp.Or(p.Failure(), ErrHalted)
	case <-time.After(exitTimeout):
		return qmp.ErrClosed
	}
}

// registerDump matches the lines that follow an error of KVM's.
var registerDump = regexp.MustCompile(`^([A-Z][A-Za-z0-9]{1,4} ?=|extra data\[|\s*$)`)

// stderrSummary returns, as one line, the end of what QEMU has written to its standard error.
func stderrSummary(stderr string) string {
	const most = 5
	lines := slices.DeleteFunc(strings.Split(stderr, "\n"), registerDump.MatchString)
	return strings.Join(lines[max(len(lines)-most, 0):], "; ")
}

// watchKVM ends a QEMU whose guest KVM has stopped. QEMU would stay for ever, and refuse to resume it.
func (p *Process) watchKVM() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		<-p.Done()
		cancel()
	}()
	for {
		// Stopping is an event, and any event has this look again.
		err := p.Await(ctx, time.Hour, func() (bool, error) {
			state, err := p.RunState(ctx)
			return state == stateInternalError, err
		})
		if err == nil {
			// QEMU has written out its disks, as at any stop.
			p.stoppedByKVM.Store(true)
			p.Kill()
		}
		if !errors.Is(err, qmp.ErrSilent) {
			return
		}
	}
}
