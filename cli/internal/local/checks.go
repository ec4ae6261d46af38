package local

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/cli/internal/doctor"
	"github.com/bellows-vm/bellows/cli/internal/phrase"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/internal/kernel"
	"github.com/bellows-vm/bellows/internal/kvm"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/vm-builder/builder"
)

const (
	installQEMU = "apt install qemu-system-x86, or set BELLOWS_QEMU to a QEMU 7.2 or later"
	tunDevice   = "/dev/net/tun"
	nobody      = 65534
)

// Checks returns what a host needs.
func (h Host) Checks() []doctor.Check {
	return []doctor.Check{
		{Name: "programs", Run: checkPrograms},
		{Name: "qemu", Run: checkQEMU},
		{Name: "disk-tools", Run: checkDiskTools},
		{Name: "kvm", Optional: true, Run: checkKVM},
		{Name: "tun", Run: checkTun},
		{Name: "namespaces", Run: checkNamespaces},
		{Name: "kernel", Run: checkKernel},
		{Name: "home", Run: h.checkHome},
		{Name: "passt", Optional: true, Run: checkPasst},
	}
}

func checkPrograms(context.Context) doctor.Finding {
	var path string
	for _, name := range []string{"bellows-runner", "bellows-agent", "bellows-kernel"} {
		var err error
		if path, err = sibling(name); err != nil {
			return doctor.Bad(err, "install all of Bellows's programs in one folder, and link to bellows instead of copying it")
		}
	}
	return doctor.Good("the runner and the agent are in %s", filepath.Dir(path))
}

// checkQEMU has QEMU make the devices that a VM cannot do without, and quit.
func checkQEMU(ctx context.Context) doctor.Finding {
	path, err := findQEMU()
	if err != nil {
		return doctor.Bad(err, installQEMU)
	}
	banner, _ := exec.CommandContext(ctx, path, "--version").Output()
	version, _, _ := strings.Cut(strings.TrimPrefix(string(banner), "QEMU emulator version "), "\n")
	version, _, _ = strings.Cut(version, " ")
	trial := exec.CommandContext(ctx, path, "-S", "-nodefaults", "-display", "none", "-machine", "pc-q35-7.2", "-accel", "tcg", "-sandbox", "on", "-monitor", "stdio",
		"-m", "64M,maxmem=1G", "-object", "memory-backend-ram,id=m,size=128M", "-device", "virtio-mem-pci,memdev=m")
	var complaint bytes.Buffer
	trial.Stdin, trial.Stderr = strings.NewReader("quit\n"), &complaint
	if os.Geteuid() == 0 {
		trial.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	if err := trial.Run(); errors.Is(err, fs.ErrPermission) {
		return doctor.Bad(err, fmt.Sprintf("under root QEMU runs as user %d, so put it where everyone may run it", nobody))
	} else if err != nil {
		return doctor.Bad(fmt.Sprintf("%s cannot make a sandboxed machine with virtio-mem (%v): %s", path, err, bytes.TrimSpace(complaint.Bytes())), installQEMU)
	}
	if version == "" {
		return doctor.Bad(path+" does not say which QEMU it is", installQEMU)
	}
	return doctor.Good("QEMU %s, with virtio-mem and its sandbox", version)
}

func checkDiskTools(context.Context) doctor.Finding {
	if err := builder.CheckTools(); err != nil {
		return doctor.Bad(err, "apt install qemu-utils e2fsprogs")
	}
	return doctor.Good("qemu-img and e2fsprogs are installed")
}

func checkKVM(context.Context) doctor.Finding {
	err := kvm.Probe(kvm.HostFlags())
	fix := "modprobe kvm_intel or kvm_amd, and give its device to the group kvm with mode 660"
	switch {
	case err == nil:
		return doctor.Good("%s is usable", kvm.Device)
	case errors.Is(err, kvm.ErrNoCPUSupport):
		fix = "turn on virtualization in the firmware or, in a cloud, use a metal machine or one with nested virtualization"
	case errors.Is(err, fs.ErrPermission):
		fix = "usermod -aG kvm $USER, and log in again"
	}
	return doctor.Bad(fmt.Sprintf("VMs will be emulated, which is many times slower: %v", err), fix)
}

func checkTun(context.Context) doctor.Finding {
	f, err := os.OpenFile(tunDevice, os.O_RDWR, 0)
	if err == nil {
		defer f.Close()
		if _, err = unix.IoctlGetUint32(int(f.Fd()), unix.TUNGETFEATURES); err != nil {
			err = fmt.Errorf("%s is not the tun device: %w", tunDevice, err)
		}
	}
	if err != nil {
		return doctor.Bad(err, "modprobe tun, and chmod 666 "+tunDevice+"; a container needs that device passed in")
	}
	return doctor.Good("%s is usable", tunDevice)
}

func checkNamespaces(ctx context.Context) doctor.Finding {
	if err := supervisor.TryNetwork(ctx); err != nil {
		return doctor.Bad(err, "allow user namespaces with sysctl: user.max_user_namespaces above 0 and, where they exist, kernel.unprivileged_userns_clone=1 and "+
			"kernel.apparmor_restrict_unprivileged_userns=0; the kernel needs the modules bridge and nf_tables")
	}
	if os.Geteuid() == 0 {
		return doctor.Good("root can give a VM a network of its own")
	}
	return doctor.Good("this user can give a VM a network of its own, in a user namespace")
}

func checkKernel(context.Context) doctor.Finding {
	dir, absent, err := chooseKernel()
	if err != nil {
		return doctor.Bad(err, "unset BELLOWS_KERNEL, or remove a damaged kernel's folder")
	}
	if absent {
		if release, _ := os.ReadFile("/etc/os-release"); !bytes.Contains(release, []byte("\nID=debian\n")) {
			return doctor.Bad("there is no guest kernel, and only Debian's apt has one",
				"install Bellows's .deb or tarball, or download Debian's package linux-image-6.12.*-cloud-amd64, and run bellows-kernel fetch --deb FILE")
		}
		return doctor.Good("none yet: the first VM fetches Debian's, as does bellows-kernel fetch")
	}
	bundle, err := kernel.Open(dir)
	if err == nil {
		_, err = os.Stat(bundle.Image())
	}
	if err != nil {
		return doctor.Bad(err, "remove "+dir)
	}
	return doctor.Good("%s, in %s", bundle.Title(), dir)
}

func (h Host) checkHome(context.Context) doctor.Finding {
	const fix = "set BELLOWS_HOME to a folder of yours that has room for the VMs' disks"
	dir := h.Home
	info, err := os.Stat(dir)
	for ; errors.Is(err, fs.ErrNotExist); info, err = os.Stat(dir) {
		dir = filepath.Dir(dir)
	}
	var space unix.Statfs_t
	switch {
	case err != nil:
	case !info.IsDir():
		err = unix.ENOTDIR
	default:
		err = errors.Join(unix.Access(dir, unix.W_OK), unix.Statfs(dir, &space))
	}
	if err != nil {
		return doctor.Bad(fmt.Sprintf("cannot write to %s: %v", dir, err), fix)
	}
	free := units.Bytes(space.Bavail) * units.Bytes(space.Bsize)
	if free < 256*units.MiB {
		return doctor.Bad(fmt.Sprintf("%s has only %s free", h.Home, phrase.Roughly(free)), fix)
	}
	return doctor.Good("%s has %s free", h.Home, phrase.Roughly(free))
}

func checkPasst(context.Context) doctor.Finding {
	if _, err := exec.LookPath("passt"); err != nil {
		return doctor.Bad("passt is not installed, so run --outbound will not work", "apt install passt")
	}
	return doctor.Good("run --outbound is possible")
}
