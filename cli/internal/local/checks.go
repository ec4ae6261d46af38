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

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/format"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/internal/cpulimit"
	"github.com/bellows-vm/bellows/internal/kernel"
	"github.com/bellows-vm/bellows/internal/subprocess"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/vm-builder/builder"
)

const tunDevice = "/dev/net/tun"

// Checks returns what a host needs.
func (h Host) Checks() []backend.Check {
	var probe qemuProbe
	return []backend.Check{
		{Name: "programs", Run: checkPrograms},
		{Name: "qemu", After: "programs", Run: probe.checkQEMU},
		{Name: "disk-tools", Run: checkDiskTools},
		{Name: "kvm", Optional: true, After: "qemu", Run: probe.checkKVM},
		{Name: "vhost-net", Optional: true, After: "kvm", Run: probe.checkVhostNet},
		{Name: "cpu-quota", Optional: true, Run: checkCPUQuota},
		{Name: "tun", Run: checkTun},
		{Name: "namespaces", Run: checkNamespaces},
		{Name: "kernel", Run: checkKernel},
		{Name: "home", Run: h.checkHome},
		{Name: "passt", Optional: true, Run: checkPasst},
	}
}

func checkPrograms(context.Context) backend.Finding {
	var path string
	for _, name := range []string{"bellows-runner", "bellows-agent", "bellows-kernel"} {
		var err error
		path, err = sibling(name)
		if err != nil {
			return backend.Fail(err,
				"install all of Bellows's programs in one directory, and link to bellows instead of copying it")
		}
	}
	return backend.Pass("the runner and the agent are in %s", filepath.Dir(path))
}

func checkDiskTools(context.Context) backend.Finding {
	if err := builder.CheckTools(); err != nil {
		return backend.Fail(err, "apt install qemu-utils e2fsprogs")
	}
	return backend.Pass("qemu-img and e2fsprogs are installed")
}

// checkCPUQuota holds a process of its own to half a core, as a runner does its vCPUs.
func checkCPUQuota(context.Context) backend.Finding {
	err := tryCPUQuota()
	if err != nil {
		return backend.Fail(fmt.Sprintf("a VM with a fraction of a CPU could use whole ones: %v", err),
			"in a systemd unit, add the setting that is named; as an ordinary user, install dbus-user-session and log in, "+
				"which su and sudo do not")
	}
	return backend.Pass("a VM can be held to a fraction of a CPU")
}

func tryCPUQuota() error {
	dir, err := os.MkdirTemp("", "bellows-doctor-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	process, err := subprocess.Start(exec.Command("sleep", "600"), nil)
	if err != nil {
		return err
	}
	limit, err := cpulimit.New(dir, process.PID())
	if err == nil {
		err = limit.Set([]int{process.PID()}, units.CPU/2)
	}
	process.Kill()
	return errors.Join(err, cpulimit.Release(dir))
}

func checkTun(context.Context) backend.Finding {
	f, err := os.OpenFile(tunDevice, os.O_RDWR, 0)
	if err == nil {
		defer f.Close()
		_, err = unix.IoctlGetUint32(int(f.Fd()), unix.TUNGETFEATURES)
		if err != nil {
			err = fmt.Errorf("%s is not the tun device: %w", tunDevice, err)
		}
	}
	if err != nil {
		return backend.Fail(err, "modprobe tun, and chmod 666 "+tunDevice+"; a container needs that device passed in")
	}
	return backend.Pass("%s is usable", tunDevice)
}

func checkNamespaces(ctx context.Context) backend.Finding {
	if err := supervisor.TryNetwork(ctx); err != nil {
		return backend.Fail(err, "allow user namespaces with sysctl: user.max_user_namespaces above 0 and, where they exist, "+
			"kernel.unprivileged_userns_clone=1 and "+
			"kernel.apparmor_restrict_unprivileged_userns=0; the kernel needs the modules bridge and nf_tables")
	}
	if os.Geteuid() == 0 {
		return backend.Pass("root can give a VM a network of its own")
	}
	return backend.Pass("this user can give a VM a network of its own, in a user namespace")
}

func checkKernel(context.Context) backend.Finding {
	dir, absent, err := chooseKernel()
	if err != nil {
		return backend.Fail(err, "unset BELLOWS_KERNEL, or remove a damaged kernel's directory")
	}
	if absent {
		if release, _ := os.ReadFile("/etc/os-release"); !bytes.Contains(release, []byte("\nID=debian\n")) {
			return backend.Fail("there is no guest kernel, and only Debian's apt has one",
				"install Bellows's .deb or tarball, or download Debian's package linux-image-6.12.*-cloud-amd64, "+
					"and run bellows-kernel fetch --deb FILE")
		}
		return backend.Pass("none yet: the first VM fetches Debian's, as does bellows-kernel fetch")
	}
	bundle, err := kernel.Open(dir)
	if err == nil {
		_, err = os.Stat(bundle.Image())
	}
	if err != nil {
		return backend.Fail(err, "remove "+dir)
	}
	return backend.Pass("%s, in %s", bundle.Title(), dir)
}

func (h Host) checkHome(context.Context) backend.Finding {
	const fix = "set BELLOWS_HOME to a directory of yours that has room for the VMs' disks"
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
		return backend.Fail(fmt.Sprintf("cannot write to %s: %v", dir, err), fix)
	}
	free := units.Bytes(space.Bavail) * units.Bytes(space.Bsize)
	if free < 256*units.MiB {
		return backend.Fail(fmt.Sprintf("%s has only %s free", h.Home, format.Roughly(free)), fix)
	}
	return backend.Pass("%s has %s free", h.Home, format.Roughly(free))
}

func checkPasst(context.Context) backend.Finding {
	if _, err := exec.LookPath("passt"); err != nil {
		return backend.Fail("passt is not installed, so run --outbound will not work", "apt install passt")
	}
	return backend.Pass("run --outbound is possible")
}
