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

	"github.com/bellows-vm/bellows/internal/runnerpod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// logDrainTime is how long a pod's log is still read after the VM has left that pod.
const logDrainTime = 2 * time.Second

// Logs copies the workload's output from the VM's current pod. With follow it continues from pod to pod until the VM
// has stopped or is deleted.
func (c *Cluster) Logs(ctx context.Context, name string, out io.Writer, follow bool) error {
	vm, err := c.Get(ctx, name)
	switch {
	case err != nil:
		return err
	case follow:
		return c.followLogs(ctx, vm, out)
	case vm.Status.PodName == "":
		return fmt.Errorf("VM %q has no pod, and so no log: see kubectl bellows get %[1]s", name)
	}
	log := &podLog{pod: vm.Status.PodName, out: out}
	if err := c.readLog(ctx, log, false); err != nil {
		return fmt.Errorf("read the log of VM %q: %w", name, err)
	}
	return nil
}

func (c *Cluster) followLogs(ctx context.Context, vm *v1.VirtualMachine, out io.Writer) error {
	log := &podLog{}
	for failures := 0; ; {
		if log.pod != vm.Status.PodName {
			log, failures = &podLog{pod: vm.Status.PodName, out: out}, 0
		}
		var err error
		if log.pod != "" {
			err = c.readLogWhileCurrent(ctx, vm.Name, log)
		}
		failures++
		switch {
		case log.writeErr != nil:
			return log.writeErr
		// The pod has gone, or its container has not started.
		case err == nil || apierrors.IsNotFound(err) || apierrors.IsBadRequest(err):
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
	if err := c.readLog(ctx, log, true); err != nil && ctx.Err() == nil {
		return err
	}
	return nil
}

func (c *Cluster) readLog(ctx context.Context, log *podLog, follow bool) error {
	options := &corev1.PodLogOptions{Container: runnerpod.RunnerContainer, Follow: follow, Timestamps: true}
	if !log.reached.IsZero() {
		options.SinceTime = &metav1.Time{Time: log.reached}
	}
	stream, err := c.core.Get().Namespace(c.namespace).Resource("pods").Name(log.pod).SubResource("log").
		VersionedParams(options, c.parameters).Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	return log.copyFrom(stream)
}

// podLog tracks how much of a pod's log has been copied, so that a broken stream can be resumed.
type podLog struct {
	pod      string
	out      io.Writer
	reached  time.Time
	writeErr error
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
		stamp, text, _ := bytes.Cut(line, []byte(" "))
		at, parseErr := time.Parse(time.RFC3339Nano, string(stamp)) // The kubelet's own lines have no timestamp.
		if parseErr == nil && (!repeating || at.After(l.reached)) {
			l.reached, repeating = at, false
			if !fromRunner(text) {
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
