package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/bellows-vm/bellows/internal/fixture"
	"github.com/bellows-vm/bellows/internal/subprocess"
)

// The accounts of the lab's host. userAccount is in the group kvm, and has no other privilege.
const (
	rootAccount = "root"
	userAccount = "user"
)

// labKitDir is where the lab's host sees the shared directory, read-only.
const labKitDir = "/mnt/kit"

const (
	bootTimeout = 10 * time.Minute
	memory      = "10G"
	maxVCPUs    = 4
	// cpu leaves out five-level paging and the byte-wise string instructions, which are slow to emulate.
	cpu = "max,la57=off,erms=off,fsrm=off,mpx=off"
	// An emulated CPU does not speculate, and its time-stamp counter is that of the machine.
	//
	// No guest may run on CPU 0. Whenever another CPU restores its FPU, the emulator rewrites a word
	// of CPU 0's state without a lock (cpu_clear_ignne). That word also says whether nested paging
	// is on, so a lost update resets the guest, or the lab, with a triple fault.
	cmdline = "root=/dev/vda rw console=ttyS0 loglevel=5 mitigations=off tsc=reliable no_timer_check panic=-1 isolcpus=0"
)

// lab is a host with KVM, cgroup v2 and systemd, running on a machine that has none of them.
//
// QEMU's emulator implements AMD-V, so Linux's kvm_amd loads in an emulated Debian 13. The real
// code of KVM and QEMU runs there, slowly: it shows behaviour, but not speed.
type lab struct {
	dir  string
	qemu *subprocess.Process
}

// bootLab starts the host on a disk of its own, with kit shared into it. Close stops it, as does
// the exit of this process.
func bootLab(ctx context.Context, host fixture.LabHost, kit string) (*lab, error) {
	dir, err := os.MkdirTemp("", "bellows-lab-")
	if err != nil {
		return nil, err
	}
	l := &lab{dir: dir}
	err = l.start(ctx, host, kit)
	if err == nil {
		err = l.awaitLogin(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("boot the KVM lab: %w", err), l.Close())
	}
	return l, nil
}

func (l *lab) path(name string) string { return filepath.Join(l.dir, name) }

func (l *lab) start(ctx context.Context, host fixture.LabHost, kit string) error {
	qemu, err := fixture.QEMU10.Path(ctx)
	if err != nil {
		return err
	}
	port, err := l.configureSSH(ctx, kit)
	if err != nil {
		return err
	}
	_, err = subprocess.Run(ctx, "qemu-img", "create", "-q", "-f", "qcow2", "-F", "qcow2",
		"-b", host.Disk, l.path("disk.qcow2"))
	if err != nil {
		return err
	}
	console, err := os.Create(l.path("console.log"))
	if err != nil {
		return err
	}
	defer console.Close()
	cmd := exec.Command(qemu, "-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-machine", "q35", "-accel", "tcg,thread=multi", "-cpu", cpu, "-m", memory, "-smp",
		strconv.Itoa(1+min(runtime.NumCPU(), maxVCPUs)),
		"-kernel", host.Kernel, "-initrd", host.Initramfs, "-append", cmdline,
		"-drive", "file=disk.qcow2,if=virtio,cache=unsafe",
		"-virtfs", "local,mount_tag=kit,security_model=none,readonly=on,path="+strings.ReplaceAll(kit, ",", ",,"),
		"-netdev", fmt.Sprintf("user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:%d-:22", port),
		"-device", "virtio-net-pci,netdev=net,romfile=")
	cmd.Dir, cmd.Stdout, cmd.Stderr = l.dir, console, console
	l.qemu, err = subprocess.Start(cmd, nil)
	return err
}

// configureSSH creates a key for this boot, and returns the port of 127.0.0.1 that leads to sshd.
func (l *lab) configureSSH(ctx context.Context, kit string) (int, error) {
	free, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, err
	}
	defer free.Close()
	port := free.Addr().(*net.TCPAddr).Port
	_, err = subprocess.Run(ctx, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", l.path("key"))
	if err != nil {
		return 0, err
	}
	public, err := os.ReadFile(l.path("key.pub"))
	config := fmt.Sprintf("HostName 127.0.0.1\nPort %d\nIdentityFile %q\nIdentitiesOnly yes\nBatchMode yes\n"+
		"StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel ERROR\n", port, l.path("key"))
	return port, errors.Join(err,
		os.WriteFile(filepath.Join(kit, "authorized_keys"), public, 0o644),
		os.WriteFile(l.SSHConfig(), []byte(config), 0o600))
}

// SSHConfig returns a file for ssh -F, with which any host name leads to the lab.
func (l *lab) SSHConfig() string { return l.path("ssh_config") }

func (l *lab) awaitLogin(parent context.Context) error {
	ctx, cancel := context.WithTimeout(parent, bootTimeout)
	defer cancel()
	for {
		// The state is "degraded" if a unit has failed, and the suite tells whether that matters.
		state, err := l.Command(ctx, rootAccount, "systemctl", "is-system-running", "--wait").Output()
		if slices.Contains([]string{"running\n", "degraded\n"}, string(state)) {
			return nil
		}
		select {
		case <-l.qemu.Done():
			return errors.New(l.Console())
		case <-ctx.Done():
			return fmt.Errorf("%w (ssh: %w):\n%s", context.Cause(ctx), err, l.Console())
		case <-time.After(time.Second):
		}
	}
}

// Command returns a command that runs in a systemd login of that account.
func (l *lab) Command(ctx context.Context, account string, args ...string) *exec.Cmd {
	line := "exec"
	for _, arg := range args {
		line += " " + fixture.ShellQuote(arg)
	}
	// The first option ends an attempt that QEMU has accepted before the host could.
	cmd := exec.CommandContext(ctx, "ssh", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=60",
		"-F", l.SSHConfig(), account+"@lab", line)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Console returns the end of what the host's kernel and the QEMU around it have written, and
// how that QEMU exited if it has.
func (l *lab) Console() string {
	const maxBytes = 4000
	text, _ := os.ReadFile(l.path("console.log"))
	end := string(text[max(len(text)-maxBytes, 0):])
	select {
	case <-l.qemu.Done():
		return fmt.Sprintf("%s\nThe lab's QEMU exited: %v", end, cmp.Or(l.qemu.Wait(), errors.New("its host was reset")))
	default:
		return end
	}
}

// Close cuts the host's power and removes its disk.
func (l *lab) Close() error {
	if l.qemu != nil {
		l.qemu.Kill()
	}
	return os.RemoveAll(l.dir)
}
