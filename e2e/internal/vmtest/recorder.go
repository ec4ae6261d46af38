package vmtest

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/bellows-vm/bellows/proto/units"
)

// BootID is a script that prints what differs from one boot of a guest to the next.
const BootID = "cat /proc/sys/kernel/random/boot_id"

// recorder is a server that makes each line durable on a volume before it echoes it.
const recorder = `while read -r line; do echo $line >>/data/lines; sync /data/lines; echo $line; done`

// RunRecorder runs that server as the VM vm, with more flags for bellows run.
func (h *Host) RunRecorder(flags ...string) {
	h.T.Helper()
	args := append([]string{"run", h.Image(Busybox), "--name", "vm", "-d", "-p", "0:7", "-v", "data:/data"}, flags...)
	h.Do(append(args, "--", "nc", "-ll", "-p", "7", "-e", "sh", "-c", recorder)...)
	h.Sh("vm", "until netstat -ltn | grep -q ':7 '; do usleep 100000; done")
}

// Client sends the recorder numbered lines, one at a time, over one connection.
type Client struct {
	h            *Host
	acknowledged atomic.Int64
	// lock is held for each exchange, and while the client is paused.
	lock   chan struct{}
	failed chan error
}

// Connect starts a client of the VM vm.
func (h *Host) Connect() *Client {
	h.T.Helper()
	conn := Must(net.Dial("tcp4", fmt.Sprint("127.0.0.1:", Must(h.Port(h.Ctx, "vm", 7))(h.T))))(h.T)
	context.AfterFunc(h.Ctx, func() { conn.Close() })
	c := &Client{h: h, lock: make(chan struct{}, 1), failed: make(chan error, 1)}
	go func() {
		for replies := bufio.NewReader(conn); ; <-c.lock {
			select {
			case c.lock <- struct{}{}:
			case <-h.Ctx.Done():
				return
			}
			line := fmt.Sprintln(c.acknowledged.Load() + 1)
			fmt.Fprint(conn, line)
			reply, err := replies.ReadString('\n')
			if reply != line {
				c.failed <- fmt.Errorf("the client sent %q, and got %q (%w)", line, reply, err)
				return
			}
			c.acknowledged.Add(1)
		}
	}()
	c.AwaitProgress()
	return c
}

// AwaitProgress fails the test unless the connection still works.
func (c *Client) AwaitProgress() {
	c.h.T.Helper()
	before := c.acknowledged.Load()
	c.h.Await("the client's next lines", func() bool { return len(c.failed) > 0 || c.acknowledged.Load() > before+1 })
	if len(c.failed) > 0 {
		c.h.T.Fatal(<-c.failed)
	}
}

// Pause returns when no line is in flight.
func (c *Client) Pause() {
	c.h.T.Helper()
	select {
	case c.lock <- struct{}{}:
	case err := <-c.failed:
		c.h.T.Fatal(err)
	}
}

// Resume undoes Pause.
func (c *Client) Resume() {
	c.h.T.Helper()
	<-c.lock
	c.AwaitProgress()
}

// WantEveryLine ends the load, and checks that the volume has just the lines that were acknowledged.
func (c *Client) WantEveryLine() {
	c.h.T.Helper()
	c.Pause()
	last := strconv.FormatInt(c.acknowledged.Load(), 10)
	Equal(c.h.T, "the volume, read from the disk",
		c.h.Sh("vm", "echo 3 >/proc/sys/vm/drop_caches; seq "+last+" | cmp - /data/lines && echo whole"), "whole")
}

// LifecycleFlags are the RunRecorder flags that Lifecycle expects.
var LifecycleFlags = []string{"--cpus", "1:1:4", "--memory", "256Mi:2Gi"}

// Lifecycle takes a recorder, under a client's load, through a resize, a migration, a snapshot, a further resize
// and a suspend, and then rolls it back. It calls inspect for each new QEMU, at 2 vCPUs and 768Mi.
func Lifecycle(h *Host, inspect func()) {
	h.T.Helper()
	boot, client := h.Sh("vm", BootID), h.Connect()
	_, bootTotal, err := h.GuestSize(h.Ctx, "vm")
	h.Check(err)
	resize := func(vcpus int, memory units.Bytes) {
		h.T.Helper()
		h.Do("scale", "vm", "--cpus", strconv.Itoa(vcpus), "--memory", memory.String())
		online, total, err := h.GuestSize(h.Ctx, "vm")
		h.Check(err)
		Equal(h.T, "nproc", online, vcpus)
		Equal(h.T, "MemTotal beyond that at boot", total-bootTotal, memory-256*units.MiB)
		client.AwaitProgress()
	}
	resize(2, 768*units.MiB)
	inspect()
	h.Do("migrate", "vm")
	client.AwaitProgress()
	beforeSnapshot := client.acknowledged.Load()
	h.Do("snapshot", "create", "vm", "lifecycle")
	afterSnapshot := client.acknowledged.Load()
	client.AwaitProgress()
	inspect()
	resize(3, 1*units.GiB)
	resize(2, 256*units.MiB)

	client.Pause()
	h.Do("suspend", "vm")
	for _, p := range h.Processes() {
		if strings.Contains(strings.Join(p.Args, " "), "-nodefaults") {
			h.T.Errorf("the VM sleeps, and has a QEMU: %v", p)
		}
	}
	client.Resume()
	resize(2, 768*units.MiB)
	inspect()
	client.WantEveryLine()

	h.Do("snapshot", "restore", "vm", "lifecycle")
	inspect()
	lines := Must(strconv.ParseInt(h.Sh("vm", "echo 3 >/proc/sys/vm/drop_caches; wc -l </data/lines"), 10, 64))(h.T)
	if lines < beforeSnapshot || lines > afterSnapshot+1 {
		h.T.Errorf("the restored volume has %d lines, want %d to %d", lines, beforeSnapshot, afterSnapshot+1)
	}
	Equal(h.T, "the boot", h.Sh("vm", BootID), boot)
}
