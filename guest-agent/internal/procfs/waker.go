package procfs

import (
	"context"
	"errors"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Waker wakes a goroutine when a timer expires or the kernel raises an alarm, at minimal CPU cost.
//
// It is an epoll set nested in Go's, which cannot wait for priority events. It uses a timerfd and raw system calls,
// because Go's timers and system calls each wake the runtime's monitor thread.
type Waker struct {
	file       *os.File
	set, timer int
}

// NewWaker watches descriptors for priority events.
func NewWaker(alarms ...int) (*Waker, error) {
	set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	err = unix.SetNonblock(set, true)
	timer, timerErr := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC)
	w := &Waker{file: os.NewFile(uintptr(set), "epoll"), set: set, timer: timer}
	err = errors.Join(err, timerErr, w.watch(timer, unix.EPOLLIN))
	for _, fd := range alarms {
		err = errors.Join(err, w.watch(fd, unix.EPOLLPRI))
	}
	if err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

func (w *Waker) watch(fd int, events uint32) error {
	event := unix.EpollEvent{Events: events | unix.EPOLLET, Fd: int32(fd)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(w.set, unix.EPOLL_CTL_ADD, fd, &event))
}

// Close releases the waker.
func (w *Waker) Close() {
	w.file.Close()
	unix.Close(w.timer)
}

// Run calls step at once, and then at each alarm or when the time given to SetTimer is
// up, until it fails or ctx ends.
func (w *Waker) Run(ctx context.Context, step func(alarm bool) error) error {
	conn, err := w.file.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = w.file.SetReadDeadline(time.Now()) })()
	first := true
	// Use a single read for all events, because Go forgets one that arrives between two reads.
	readErr := conn.Read(func(uintptr) (done bool) {
		err, first = step(w.alarmed() && !first), false
		return err != nil
	})
	if ctx.Err() != nil {
		return nil
	}
	return errors.Join(err, readErr)
}

// alarmed consumes the pending events, and reports whether there was more than the timer. A PSI trigger shows as no
// event at all: it is reported only once, and Go's poller has consumed it.
func (w *Waker) alarmed() bool {
	var events [4]unix.EpollEvent
	n, _, _ := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(w.set), uintptr(unsafe.Pointer(&events)),
		uintptr(len(events)), 0, 0, 0)
	return n != 1 || int(events[0].Fd) != w.timer
}

// SetTimer rearms the timer. Zero disarms it.
func (w *Waker) SetTimer(wait time.Duration) error {
	return os.NewSyscallError("timerfd_settime",
		unix.TimerfdSettime(w.timer, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}, nil))
}
