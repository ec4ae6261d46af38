package kube

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/internal/runnerpod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// logDrainTime is how long a pod's log is still read after the VM has left that pod.
const logDrainTime = 2 * time.Second

// Logs copies the workload's output from the VM's current pod. With Follow it continues from pod to pod until the VM
// has stopped or is deleted.
func (c *Cluster) Logs(ctx context.Context, name string, out io.Writer, o backend.LogOptions) error {
	vm, err := c.Get(ctx, name)
	if err != nil {
		return err
	}
	log := newPodLog(vm.Status.PodName, out, o)
	switch {
	case log.pod == "" && !o.Follow:
		return fmt.Errorf("VM %q has no pod, and so no log: see kubectl bellows get %[1]s", name)
	case log.pod == "":
	case o.Tail != nil:
		err = c.readTail(ctx, log, *o.Tail)
	case !o.Follow:
		err = c.readLog(ctx, log, corev1.PodLogOptions{})
	}
	if o.Follow && (err == nil || hasNoLog(err)) {
		return c.followLogs(ctx, vm, log, o)
	} else if err != nil {
		return fmt.Errorf("read the log of VM %q: %w", name, err)
	}
	return nil
}

// hasNoLog reports whether the pod has gone, or its container has not started.
func hasNoLog(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsBadRequest(err) }

// readTail copies the workload's last lines. The kubelet also counts the runner's, and each piece of a long one, so it
// is asked for more until that is enough or gives no more.
func (c *Cluster) readTail(ctx context.Context, log *podLog, lines int) error {
	for asked, got := int64(lines)+100, int64(0); ; asked *= 4 {
		var kept lineList
		trial := *log
		trial.out = &kept
		if err := c.readLog(ctx, &trial, corev1.PodLogOptions{TailLines: &asked}); err != nil {
			return err
		}
		if len(kept) >= lines || trial.read <= got {
			log.reached = trial.reached
			_, err := log.out.Write(bytes.Join(kept[max(len(kept)-lines, 0):], nil))
			return err
		}
		got = trial.read
	}
}

// lineList keeps each write, which a podLog makes for each line.
type lineList [][]byte

func (l *lineList) Write(line []byte) (int, error) {
	*l = append(*l, bytes.Clone(line))
	return len(line), nil
}

func (c *Cluster) followLogs(ctx context.Context, vm *v1.VirtualMachine, log *podLog, o backend.LogOptions) error {
	for failures := 0; ; {
		if log.pod != vm.Status.PodName {
			log, failures = newPodLog(vm.Status.PodName, log.out, o), 0
		}
		var err error
		if log.pod != "" {
			err = c.readLogWhileCurrent(ctx, vm.Name, log)
		}
		failures++
		switch {
		case log.writeErr != nil:
			return log.writeErr
		case err == nil || hasNoLog(err):
			failures = 0
		case !transient(err) || failures > maxRetries:
			return fmt.Errorf("read the log of VM %q: %w", vm.Name, err)
		}
		if vm.Status.Phase.Ended() && vm.Status.Reason() != v1.ReasonRestarting {
			return nil
		}
		if err := pause(ctx); err != nil {
			return err
		}
		switch latest, err := c.Get(ctx, vm.Name); {
		case err == nil:
			vm = latest
		case apierrors.IsNotFound(err):
			return nil
		case !transient(err):
			return err
		}
	}
}

// readLogWhileCurrent follows a pod's log until the VM leaves the pod. On a dead node the log itself never ends.
func (c *Cluster) readLogWhileCurrent(ctx context.Context, vmName string, log *podLog) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for vm, err := range c.Watch(ctx, vmName) {
			if err != nil {
				return
			}
			if vm.Status.PodName != log.pod || vm.Status.Phase.Ended() {
				break
			}
		}
		time.AfterFunc(logDrainTime, cancel)
	}()
	if err := c.readLog(ctx, log, corev1.PodLogOptions{Follow: true}); err != nil && ctx.Err() == nil {
		return err
	}
	return nil
}

func (c *Cluster) readLog(ctx context.Context, log *podLog, options corev1.PodLogOptions) error {
	options.Container, options.Timestamps = runnerpod.RunnerContainer, true
	if !log.reached.IsZero() {
		options.SinceTime = &metav1.Time{Time: log.reached}
	}
	stream, err := c.core.Get().Namespace(c.namespace).Resource("pods").Name(log.pod).SubResource("log").
		VersionedParams(&options, c.parameters).Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	return log.copyFrom(stream)
}

// podLog tracks how much of a pod's log has been copied, so that a broken stream can be resumed.
type podLog struct {
	pod        string
	out        io.Writer
	reached    time.Time
	writeErr   error
	timestamps bool
	// read counts the lines that have arrived, including the runner's.
	read int64
}

func newPodLog(pod string, out io.Writer, o backend.LogOptions) *podLog {
	log := &podLog{pod: pod, out: out, timestamps: o.Timestamps}
	if o.Since.After(time.Unix(0, 0)) {
		log.reached = o.Since.Add(-time.Nanosecond)
	}
	return log
}

// copyFrom copies the workload's lines from a log with timestamps. A stream that resumes
// another starts at a whole second, and so repeats some lines.
func (l *podLog) copyFrom(stream io.Reader) error {
	lines, repeating := bufio.NewReader(stream), true
	for {
		line, err := lines.ReadBytes('\n')
		// Drop a partial line: the next stream repeats it in full.
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		l.read += int64(bytes.Count(line, []byte("\n")))
		stamp, text, _ := bytes.Cut(line, []byte(" "))
		at, parseErr := time.Parse(time.RFC3339Nano, string(stamp)) // The kubelet's own lines have no timestamp.
		if parseErr == nil && (!repeating || at.After(l.reached)) {
			l.reached, repeating = at, false
			if !fromRunner(text) {
				if l.timestamps {
					text = append([]byte(backend.Timestamp(at)), text...)
				}
				_, l.writeErr = l.out.Write(text)
				if l.writeErr != nil {
					return l.writeErr
				}
			}
		}
		if err != nil {
			return nil
		}
	}
}

// fromRunner reports whether a line is the runner's rather than the workload's. They share the pod's log.
func fromRunner(line []byte) bool {
	return bytes.HasPrefix(line, []byte(`{"level":`)) && bytes.Contains(line, []byte(`"logger":"runner"`))
}
