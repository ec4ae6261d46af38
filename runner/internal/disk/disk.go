// Package disk owns a VM's disks on the host. The root disk is a qcow2 overlay, in the
// runner's directory, on a base that is never written. The others are raw.
package disk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// Root is a root disk.
type Root struct {
	// Base is the VM image.
	Base string
	// Dir is the runner's directory.
	Dir string
}

func (r Root) overlay() string { return filepath.Join(r.Dir, runnerapi.RootDiskFile) }

// unfinished is the overlay's name until it is whole and this runner may write to it.
func (r Root) unfinished() string { return r.overlay() + ".unfinished" }

// BaseDigest identifies the base's content. It is empty if that is not known.
func (r Root) BaseDigest() string {
	digest, _ := os.ReadFile(r.Base + runnerapi.DigestSuffix)
	return strings.TrimSpace(string(digest))
}

// Files is a root disk, opened for QEMU.
type Files struct {
	Base, Overlay *os.File
	Size          units.Bytes
}

// Close closes the runner's copies.
func (f Files) Close() {
	f.Base.Close()
	f.Overlay.Close()
}

// Open opens the disk to boot from, at no less than that size. The first time, it makes the overlay.
func (r Root) Open(ctx context.Context, size units.Bytes) (Files, error) {
	size = size.RoundUp(units.MiB)
	if _, err := os.Stat(r.overlay()); !errors.Is(err, fs.ErrNotExist) {
		files, err := r.open(r.overlay())
		if err != nil || files.Size >= size {
			return files, err
		}
		files.Close()
		const alone = `json:{"driver":"qcow2","backing":null,"file":{"driver":"file","filename":"` +
			runnerapi.RootDiskFile + `"}}`
		if err := r.qemuImg(ctx, "resize", "-q", alone, strconv.FormatInt(int64(size), 10)); err != nil {
			return Files{}, fmt.Errorf("grow the root disk: %w", err)
		}
		return r.open(r.overlay())
	}
	base, baseSize, err := openQcow2(r.Base, os.O_RDONLY)
	if err != nil {
		return Files{}, err
	}
	base.Close()
	if err := r.create(ctx, max(baseSize, size)); err != nil {
		return Files{}, err
	}
	if err := errors.Join(r.Claim(), r.Sync()); err != nil {
		return Files{}, err
	}
	return r.open(r.overlay())
}

// Reopen opens the disk of a VM that sleeps.
func (r Root) Reopen() (Files, error) { return r.open(r.overlay()) }

// OpenIncoming makes an empty overlay for a migration to fill. It is not the VM's disk until Claim.
func (r Root) OpenIncoming(ctx context.Context, size units.Bytes) (Files, error) {
	if err := r.create(ctx, size); err != nil {
		return Files{}, err
	}
	return r.open(r.unfinished())
}

// Claim makes the new overlay the VM's disk.
func (r Root) Claim() error { return os.Rename(r.unfinished(), r.overlay()) }

// Sync makes a Claim durable.
func (r Root) Sync() error { return atomicfile.SyncDir(r.Dir) }

// Discard removes an overlay that was never claimed.
func (r Root) Discard() { _ = os.Remove(r.unfinished()) }

func (r Root) create(ctx context.Context, size units.Bytes) error {
	// QEMU is handed both files. The base's name is recorded only for people with qemu-img.
	base, err := filepath.Rel(r.Dir, r.Base)
	if err != nil {
		return err
	}
	err = r.qemuImg(ctx, "create", "-q", "-f", "qcow2", "-u", "-F", "qcow2", "-b", base,
		"./"+filepath.Base(r.unfinished()), strconv.FormatInt(int64(size), 10))
	if err != nil {
		r.Discard()
		return fmt.Errorf("make the root disk: %w", err)
	}
	return os.Chmod(r.unfinished(), 0o600)
}

func (r Root) qemuImg(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, "qemu-img", args...)
	cmd.Dir = r.Dir
	out, err := cmd.CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		return errors.New("qemu-img is not installed (Debian: apt install qemu-utils)")
	} else if err != nil {
		return fmt.Errorf("%s (%w)", bytes.TrimSpace(out), err)
	}
	return nil
}

func (r Root) open(overlay string) (f Files, err error) {
	f.Base, _, err = openQcow2(r.Base, os.O_RDONLY)
	if err != nil {
		return Files{}, err
	}
	f.Overlay, f.Size, err = openQcow2(overlay, os.O_RDWR)
	if err != nil {
		f.Base.Close()
		return Files{}, err
	}
	return f, nil
}
