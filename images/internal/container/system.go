package container

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bellows-vm/bellows/internal/cachedir"
	"github.com/bellows-vm/bellows/internal/ociimage"
	"github.com/bellows-vm/bellows/internal/runnerpod"
	"github.com/bellows-vm/bellows/internal/subprocess"
)

const (
	// systemRevision must be increased when the code below changes the layer's contents.
	systemRevision = "1"

	libDir  = "/usr/lib/x86_64-linux-gnu"
	loader  = libDir + "/ld-linux-x86-64.so.2"
	busybox = "/usr/bin/busybox"
	mke2fs  = "/usr/sbin/mke2fs"

	// sshConfig disables host key checks, because the runner is reached through a socket in its own directory.
	sshConfig = `Host guest-vm
	User root
	ProxyCommand ` + runnerpod.RunnerPath + ` -connect-ssh -dir ` + runnerpod.Dir + `
	IdentityFile ` + runnerpod.SSHDir + `/ssh-privatekey
	IdentitiesOnly yes
	StrictHostKeyChecking no
	UserKnownHostsFile /dev/null
	LogLevel ERROR
`
)

var (
	// Unshare mode needs no root, and for root it keeps the system's mounts off the host.
	bootstrapArgs = []string{"--mode=unshare", "--architectures=amd64", "--variant=extract",
		"--include=qemu-system-x86,qemu-utils,busybox,e2fsprogs,openssh-client", "trixie"}

	systemPrograms = []string{runnerpod.QEMUPath, "/usr/bin/qemu-img", busybox, mke2fs, "/usr/bin/ssh",
		"/usr/bin/scp", "/usr/bin/sftp"}
	// firmware is what a q35 machine reads to boot a kernel that QEMU is given.
	firmware = []string{
		"/usr/share/seabios/bios-256k.bin",
		"/usr/share/qemu/kvmvapic.bin",
		"/usr/share/qemu/linuxboot_dma.bin",
		"/usr/share/qemu/pvh.bin",
	}
)

// systemLayer holds QEMU, a shell, mke2fs, the SSH client, and no more of Debian than they need.
func systemLayer(ctx context.Context, b Builder) (ociimage.Layer, error) {
	key := cachedir.Key(slices.Concat([]string{systemRevision, sshConfig}, bootstrapArgs, systemPrograms, firmware)...)
	return b.cached(ctx, "system-"+key, func(t *ociimage.Tar, root string) error {
		fmt.Fprintln(b.Progress, "Unpacking QEMU from Debian's packages (first time only)")
		archive := filepath.Join(root, "rootfs.tar")
		if _, err := subprocess.Run(ctx, "mmdebstrap", slices.Concat(bootstrapArgs, []string{archive})...); err != nil {
			return err
		}
		if _, err := subprocess.Run(ctx, "tar", "--extract", "--no-same-owner", "--file", archive, "--directory",
			root, "./usr"); err != nil {
			return err
		}
		if err := addSkeleton(t); err != nil {
			return err
		}
		if err := addPackaged(t, root); err != nil {
			return err
		}
		return addApplets(ctx, t, root)
	})
}

func addSkeleton(t *ociimage.Tar) error {
	return errors.Join(
		t.Symlink("/bin", "usr/bin"),
		t.Symlink("/lib", "usr/lib"),
		t.Symlink("/lib64/"+path.Base(loader), loader),
		t.Dir("/tmp", 0o1777),
		t.File("/etc/ssh/ssh_config", 0o644, []byte(sshConfig)),
		t.File("/etc/passwd", 0o644, []byte("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")),
		t.File("/etc/group", 0o644, []byte("root:x:0:\nnogroup:x:65534:\n")))
}

// addPackaged adds the programs under root with their libraries, firmware and licences.
func addPackaged(t *ociimage.Tar, root string) error {
	// Some builds of QEMU have TCG as a module.
	code := slices.Concat(systemPrograms, glob(root, libDir+"/qemu/accel-tcg-x86_64.so"))
	code, err := withLibraries(code, func(file string) ([]string, error) {
		return importedLibraries(filepath.Join(root, file))
	})
	if err != nil {
		return err
	}
	for _, file := range code {
		if err := t.Copy(file, 0o755, filepath.Join(root, file)); err != nil {
			return err
		}
	}
	for _, file := range slices.Concat(firmware, glob(root, "/usr/share/doc/*/copyright")) {
		if err := t.Copy(file, 0o644, filepath.Join(root, file)); err != nil {
			return err
		}
	}
	return nil
}

func addApplets(ctx context.Context, t *ociimage.Tar, root string) error {
	// Run it with its own loader and libraries, because the host's may be too old.
	list, err := subprocess.Run(ctx, filepath.Join(root, loader), "--library-path", filepath.Join(root, libDir),
		filepath.Join(root, busybox), "--list")
	if err != nil {
		return err
	}
	for applet := range strings.FieldsSeq(list) {
		// Busybox's own mke2fs makes only ext2.
		if link := path.Join(path.Dir(busybox), applet); link != busybox && applet != path.Base(mke2fs) {
			if err := t.Symlink(link, path.Base(busybox)); err != nil {
				return err
			}
		}
	}
	return t.Symlink(path.Join(path.Dir(busybox), path.Base(mke2fs)), mke2fs)
}

// glob matches an absolute pattern in the system under root.
func glob(root, pattern string) []string {
	matches, _ := fs.Glob(os.DirFS(root), pattern[1:]) // Only a bad pattern fails.
	for i, match := range matches {
		matches[i] = "/" + match
	}
	return matches
}

// withLibraries returns the files, and each library that loading them would load.
func withLibraries(files []string, imports func(file string) ([]string, error)) ([]string, error) {
	all := slices.Clone(files)
	for i := 0; i < len(all); i++ {
		names, err := imports(all[i])
		if err != nil {
			return nil, fmt.Errorf("list the libraries of %s: %w", all[i], err)
		}
		for _, name := range names {
			if library := path.Join(libDir, name); !slices.Contains(all, library) {
				all = append(all, library)
			}
		}
	}
	return all, nil
}

func importedLibraries(file string) ([]string, error) {
	f, err := elf.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.ImportedLibraries()
}
