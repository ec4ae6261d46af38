package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// Import makes the volume from a copy of a qcow2 disk, all at once or not at all.
func (v Volume) Import(ctx context.Context, disk string) error {
	all := filepath.Dir(string(v))
	draft := Volume(filepath.Join(all, ".new-"+v.Name()))
	defer os.RemoveAll(string(draft))
	file := filepath.Join(draft.Data(), runnerapi.VolumeFile)
	err := os.MkdirAll(draft.Data(), 0o700)
	if err != nil {
		return err
	}
	// A QEMU that was killed may hold its lock for a moment longer. Writing back makes the copy durable.
	out, err := exec.CommandContext(ctx, "qemu-img", "convert", "--force-share", "-t", "writeback", "-f", "qcow2",
		"-O", "raw", disk, file).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s (%w)", bytes.TrimSpace(out), err)
	}
	info, err := os.Stat(file)
	if err != nil {
		return err
	}
	err = errors.Join(os.Chmod(file, 0o600), atomicfile.SyncDir(draft.Data()), draft.Ensure(units.Bytes(info.Size())))
	if err == nil {
		err = os.Rename(string(draft), string(v))
	}
	return errors.Join(err, atomicfile.SyncDir(all))
}
