package qemu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	goqmp "github.com/digitalocean/go-qemu/qmp"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/child"
	"github.com/bellows-vm/bellows/internal/qmp"
	"github.com/bellows-vm/bellows/internal/unixsock"
	"github.com/bellows-vm/bellows/runner/internal/console"
)

const (
	// nobody is whom QEMU runs as when the runner is root.
	nobody      = 65534
	quitTimeout = 30 * time.Second
)

// Config is what one QEMU is started with. The caller keeps and closes its files.
type Config struct {
	Binary        string
	Name          string
	Hardware      Hardware
	Base, Overlay *os.File
	// Drives has a file or a device for each of the hardware's.
	Drives []*os.File
	// Taps has a device for each of the hardware's MACs.
	Taps []*os.File
	// Boot is nil for a QEMU that waits, paused, for a migration.
	Boot *Boot
}

// Boot is what a machine boots.
type Boot struct {
	Kernel, Initramfs *os.File
	Cmdline           string
}

// Process is a running QEMU.
type Process struct {
	*child.Process
	monitor *qmp.Monitor
	stderr  console.Tail

	// Hardware is what QEMU was started with.
	Hardware Hardware
	Version  string
	// Agent leads to the guest's agent.
	Agent net.Conn
	// Console is the output of the guest's serial console, and Keyboard its input.
	Console        console.Tail
	Keyboard       net.Conn
	consoleDrained chan struct{}
}

// Start starts QEMU and connects to its monitor. If QEMU fails, the error has its message.
func Start(ctx context.Context, cfg Config) (*Process, error) {
	p := &Process{Hardware: cfg.Hardware, consoleDrained: make(chan struct{})}
	if err := p.spawn(cfg); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.consoleDrained)
		_, _ = io.Copy(&p.Console, p.Keyboard)
	}()
	stop := context.AfterFunc(ctx, p.Kill)
	defer stop()
	if err := p.greet(ctx); err != nil {
		if errors.Is(err, qmp.ErrClosed) && ctx.Err() == nil {
			err = cmp.Or(p.Failure(), err)
		}
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Process) spawn(cfg Config) error {
	var ours [3]*net.UnixConn
	var theirs [3]*os.File
	for i := range ours {
		var err error
		if ours[i], theirs[i], err = unixsock.Pair(); err != nil {
			return err
		}
		defer theirs[i].Close()
	}
	p.monitor, p.Agent, p.Keyboard = qmp.New(ours[0]), ours[1], ours[2]

	c := buildCommand(cfg, channels{monitor: theirs[0], agent: theirs[1], console: theirs[2]})
	cmd := exec.Command(cfg.Binary, c.args...)
	cmd.ExtraFiles, cmd.Stderr, cmd.Dir, cmd.Env = c.files, &p.stderr, "/", []string{}
	cmd.WaitDelay = time.Second
	if os.Geteuid() == 0 {
		user := &syscall.Credential{Uid: nobody, Gid: nobody}
		if cfg.Hardware.Accelerator == KVM {
			user.Groups = kvmGroups()
		}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user}
	}
	var err error
	if p.Process, err = child.Start(cmd, dropPrivileges); err != nil {
		p.disconnect()
		if errors.Is(err, syscall.EACCES) && os.Geteuid() == 0 {
			return fmt.Errorf("start QEMU as user %d, who must be able to reach it: %w", nobody, err)
		}
		return fmt.Errorf("start QEMU: %w", err)
	}
	return nil
}

// dropPrivileges keeps from QEMU the capabilities that the runner has over its network.
func dropPrivileges() error {
	return errors.Join(
		unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}

func (p *Process) greet(ctx context.Context) error {
	if err := p.monitor.Connect(); err != nil {
		return err
	}
	var v goqmp.Version
	err := p.monitor.Call(ctx, "query-version", nil, &v)
	p.Version = v.String()
	return err
}

// Failure waits for QEMU to end, and says how it did in QEMU's own words. It is nil if
// QEMU ended as it does when the guest halts.
func (p *Process) Failure() error {
	err := p.Wait()
	<-p.consoleDrained
	if err == nil && !strings.Contains(p.stderr.String(), "terminating on signal") {
		return nil
	}
	message := "QEMU ended"
	if err != nil {
		message += " (" + err.Error() + ")"
	}
	if lines := strings.Split(strings.TrimSpace(p.stderr.String()), "\n"); lines[0] != "" {
		message += ": " + strings.Join(lines[max(len(lines)-3, 0):], "; ")
	}
	return errors.New(message)
}

// Quit ends QEMU so that it first writes out what it holds of its disks.
func (p *Process) Quit() {
	defer time.AfterFunc(quitTimeout, p.Kill).Stop()
	_ = p.monitor.Call(context.Background(), "quit", nil, nil)
	<-p.Done()
	p.disconnect()
}

// Close kills QEMU, if it still runs.
func (p *Process) Close() {
	p.Kill()
	p.disconnect()
}

func (p *Process) disconnect() {
	_ = p.monitor.Disconnect()
	p.Agent.Close()
	p.Keyboard.Close()
}

// Await is the monitor's Await.
func (p *Process) Await(ctx context.Context, interval time.Duration, check func() (bool, error)) error {
	return p.monitor.Await(ctx, interval, check)
}
