package process

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/slack"
	"github.com/bellows-vm/bellows/internal/guestcmd"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// HandTo lets a program of that user open its output again as /dev/stdout.
func (s Stdio) HandTo(user syscall.Credential) error {
	return errors.Join(s.Files[1].Chown(int(user.Uid), -1), s.Files[2].Chown(int(user.Uid), -1))
}

func (s Stdio) descriptors() []uintptr {
	return []uintptr{s.Files[0].Fd(), s.Files[1].Fd(), s.Files[2].Fd()}
}

// Start runs a program in a cgroup. A program that cannot be run gives a *guestapi.Error.
func (r *Reaper) Start(spec Spec, stdio Stdio, cgroup *os.File) (*Process, error) {
	path, err := spec.lookPath()
	if err != nil {
		return nil, err
	}
	p, err := r.fork(path, spec.Argv, spec.attr(stdio.descriptors(), stdio.Terminal), cgroup, nil)
	if err != nil {
		return nil, spec.cannotRun(path, err)
	}
	go func() { p.end(guestapi.Exit{Code: exitCode(<-p.reaped)}) }()
	return p, nil
}

// StartInit is Start for process 1 of a new namespace, which has its own mounts and its own /proc.
func (r *Reaper) StartInit(spec Spec, stdio Stdio, cgroup *os.File) (*Process, error) {
	p, reports, err := r.launch(spec, stdio, cgroup, nil)
	if err != nil {
		return nil, err
	}
	reports.close()
	p.init = true
	go func() { p.end(initExit(<-p.reaped, syscall.Signal(p.killedFor.Load()))) }()
	return p, nil
}

// StartBeside is Start in the namespaces of what StartInit has returned or, if that has ended, in none.
func (r *Reaper) StartBeside(init *Process, spec Spec, stdio Stdio, cgroup *os.File) (*Process, error) {
	namespaces, err := init.open()
	if err != nil {
		return r.Start(spec, stdio, cgroup)
	}
	defer namespaces.Close()
	p, reports, err := r.launch(spec, stdio, cgroup, namespaces)
	if err != nil {
		return nil, err
	}
	go func() {
		defer reports.close()
		ended, err := reports.next()
		if err != nil {
			// The launcher was killed, as it is when process 1 ends.
			ended.Code = exitCode(<-p.reaped)
		}
		p.end(guestapi.Exit{Code: ended.Code})
	}()
	return p, nil
}

// launch starts a launcher, in the namespaces of a process or else in new ones, and returns once
// that has started the program.
func (r *Reaper) launch(spec Spec, stdio Stdio, cgroup, namespaces *os.File) (*Process, reports, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, reports{}, os.NewSyscallError("socketpair", err)
	}
	_ = unix.SetNonblock(ends[0], true) // Or a read would only take a thread.
	socket := os.NewFile(uintptr(ends[0]), "launcher")
	said := reports{socket, json.NewDecoder(socket)}
	attr := &syscall.ProcAttr{
		Env:   []string{"GOMAXPROCS=1"},
		Files: append(stdio.descriptors(), uintptr(ends[1])),
		Sys:   &syscall.SysProcAttr{Setsid: true},
	}
	if namespaces == nil {
		attr.Sys.Cloneflags = unix.CLONE_NEWPID | unix.CLONE_NEWNS
	} else {
		attr.Files = append(attr.Files, namespaces.Fd())
	}
	p, err := r.fork(guestcmd.Program, []string{Launcher}, attr, cgroup, namespaces)
	unix.Close(ends[1])
	if err == nil {
		err = json.NewEncoder(socket).Encode(newOrder(spec, stdio))
	}
	if err != nil {
		said.close()
		return nil, reports{}, &guestapi.Error{ExitCode: 126, Message: fmt.Sprintf("cannot start %q: %v", spec.Argv[0], err)}
	}
	// With no report, the launcher has become the program or has been killed. Its exit tells.
	started, _ := said.next()
	if started.Error != nil {
		said.close()
		return nil, reports{}, started.Error
	}
	return p, said, nil
}

// reports is the agent's end of a launcher's socket.
type reports struct {
	socket  *os.File
	decoder *json.Decoder
}

func (r reports) next() (said report, err error) {
	err = r.decoder.Decode(&said)
	return said, err
}

func (r reports) close() { r.socket.Close() }

// fork starts a process in a cgroup and, unless that is nil, in the PID namespace of another.
func (r *Reaper) fork(
	path string, argv []string, attr *syscall.ProcAttr, cgroup, namespaces *os.File,
) (_ *Process, err error) {
	attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, int(cgroup.Fd())
	r.mu.Lock()
	defer r.mu.Unlock()
	// This also keeps the goroutine on its thread, whose children alone are in the namespace.
	defer slack.Usual()()
	if namespaces != nil {
		own, failure := os.Open("/proc/self/ns/pid")
		if failure != nil {
			return nil, failure
		}
		defer own.Close()
		err = unix.Setns(int(namespaces.Fd()), unix.CLONE_NEWPID)
		if err != nil {
			return nil, os.NewSyscallError("setns", err)
		}
		defer func() { err = cmp.Or(err, unix.Setns(int(own.Fd()), unix.CLONE_NEWPID)) }()
	}
	pid, err := syscall.ForkExec(path, argv, attr)
	if err != nil {
		return nil, err
	}
	p := &Process{
		reaper: r, pid: pid, reaped: make(chan syscall.WaitStatus, 1), stops: make(chan syscall.WaitStatus, 1),
		done: make(chan struct{}),
	}
	r.running[pid] = p
	return p, nil
}

func (s Spec) attr(files []uintptr, terminal bool) *syscall.ProcAttr {
	return &syscall.ProcAttr{
		Dir: s.Dir, Env: s.Env, Files: files, Sys: &syscall.SysProcAttr{Credential: &s.User, Setsid: true, Setctty: terminal},
	}
}

func (s Spec) cannotRun(path string, cause error) error {
	if errors.Is(cause, syscall.ENOENT) {
		return &guestapi.Error{
			ExitCode: 127, Message: fmt.Sprintf("cannot run %q: its interpreter or loader is not in the image", path),
		}
	}
	return &guestapi.Error{
		ExitCode: 126, Message: fmt.Sprintf("cannot run %q in %s as user %d: %v", path, s.Dir, s.User.Uid, cause),
	}
}
