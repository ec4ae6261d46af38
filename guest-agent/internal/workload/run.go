package workload

import (
	"io"
	"os"
	"time"

	"github.com/bellows-vm/bellows/guest-agent/internal/process"
)

// drainTimeout bounds the wait for output from a process that has escaped its cgroup.
const drainTimeout = 5 * time.Second

// Run is one run of the workload's program, or of a command.
type Run struct {
	*process.Process
	began   time.Time
	drained chan struct{}
}

// launch calls spawn with no input, and copies what the process prints to output.
func launch(output io.Writer, spawn func(process.Stdio) (*process.Process, error)) (*Run, error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	// One pipe keeps output and errors in order.
	logs, out, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer out.Close()
	p, err := spawn(process.Stdio{Files: [3]*os.File{null, out, out}})
	if err != nil {
		logs.Close()
		return nil, err
	}
	run := &Run{Process: p, began: time.Now(), drained: make(chan struct{})}
	go func() {
		defer close(run.drained)
		defer logs.Close()
		_, _ = io.Copy(output, logs)
	}()
	return run, nil
}

// drain waits for the end of the output.
func (r *Run) drain(timeout time.Duration) {
	select {
	case <-r.drained:
	case <-time.After(timeout):
	}
}
