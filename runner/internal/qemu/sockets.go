package qemu

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// socketDir is a directory in which QEMU and the runner meet for a post-copy. That takes several
// connections, and new ones after a break, so QEMU needs an address in place of a descriptor.
// QEMU cannot enter the runner's directory, and reaches this one through a descriptor.
type socketDir struct {
	dir *os.File
	// uri is the socket's address for QEMU.
	uri string
}

const socketName = "state"

// sockets makes the directory the first time.
func (p *Process) sockets(ctx context.Context) (*socketDir, error) {
	if s := p.socketDir.Load(); s != nil {
		return s, nil
	}
	path := filepath.Join(p.dir, "post-copy")
	err := errors.Join(os.RemoveAll(path), os.Mkdir(path, 0o700))
	if err == nil && os.Geteuid() == 0 {
		// In a pod the runner may not give it to QEMU's user. The directory above keeps others out.
		err = os.Chmod(path, 0o777)
	}
	if err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	var added struct {
		FD int `json:"fd"`
	}
	err = p.monitor.CallWithFile(ctx, "add-fd", nil, dir, &added)
	s := &socketDir{dir: dir, uri: fmt.Sprintf("unix:/proc/self/fd/%d/%s", added.FD, socketName)}
	if err != nil {
		s.remove()
		return nil, err
	}
	p.socketDir.Store(s)
	return s, nil
}

func (s *socketDir) remove() {
	if s != nil {
		s.dir.Close()
		_ = os.RemoveAll(s.dir.Name())
	}
}

func (s *socketDir) path() string { return fmt.Sprintf("/proc/self/fd/%d/%s", s.dir.Fd(), socketName) }

func (s *socketDir) listen() (net.Listener, error) {
	return asQEMU(func() (net.Listener, error) {
		_ = os.Remove(s.path())
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: s.path()})
		if err != nil {
			return nil, err
		}
		// By then the name may be that of the next.
		listener.SetUnlinkOnClose(false)
		return listener, nil
	})
}

func (s *socketDir) dial(ctx context.Context) (net.Conn, error) {
	return asQEMU(func() (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", s.path()) })
}

// asQEMU calls use with QEMU's access to files. So each can open the other's sockets, and a link
// that QEMU has made leads the runner nowhere that QEMU could not go.
func asQEMU[T any](use func() (T, error)) (result T, err error) {
	if os.Geteuid() != 0 {
		return use()
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		// The thread is never unlocked, so it ends with this goroutine.
		runtime.LockOSThread()
		err = errors.Join(unix.Setfsgid(nobody), unix.Setfsuid(nobody))
		if err == nil {
			result, err = use()
		}
	}()
	<-done
	return result, err
}
