package procfs

import (
	"context"
	"errors"
	"net"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Urgent data is the priority event that a test can cause.
func TestWakerTellsAlarmsFromItsTimer(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	descriptor := func(conn net.Conn, err error) int {
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		f, err := conn.(*net.TCPConn).File()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { f.Close() })
		return int(f.Fd())
	}
	sender, receiver := descriptor(net.Dial("tcp", listener.Addr().String())), descriptor(listener.Accept())
	w, err := NewWaker(receiver)
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var alarms []bool
	err = w.Run(ctx, func(alarm bool) error {
		alarms = append(alarms, alarm)
		switch len(alarms) {
		case 1:
			return w.SetTimer(time.Millisecond)
		case 2:
			return unix.Send(sender, []byte("!"), unix.MSG_OOB)
		default:
			cancel()
			return nil
		}
	})
	if err != nil || !errors.Is(ctx.Err(), context.Canceled) || !slices.Equal(alarms[:3], []bool{false, false, true}) {
		t.Errorf("got %v, %v", alarms, err)
	}
}
