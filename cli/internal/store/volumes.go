package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// DefaultSize takes space only as it fills.
	DefaultVolumeSize = 10 * units.GiB
	maxVolumeSize     = 16 * units.TiB
	// formatVersion covers the whole directory.
	volumeFormatVersion = 1
)

type volumeRecord struct {
	FormatVersion int         `json:"formatVersion"`
	Size          units.Bytes `json:"size"`
}

// Volume is the directory of one volume, which need not exist.
type Volume string

// NamedVolume returns the volume of that name.
func NamedVolume(home, name string) (Volume, error) {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", fmt.Errorf("%q is not the name of a volume: use lower-case letters, digits, '-' and '.'", name)
	}
	return Volume(filepath.Join(home, "volumes", name)), nil
}

// VolumeOf returns the volume of a valid disk that has a claim.
func VolumeOf(home string, d v1.Disk) Volume {
	v, _ := NamedVolume(home, d.PersistentVolumeClaim.ClaimName)
	return v
}

// ListVolumes returns the volumes, in the order of their names.
func ListVolumes(home string) (all []Volume, err error) {
	entries, err := os.ReadDir(filepath.Join(home, "volumes"))
	for _, e := range entries {
		if v, invalid := NamedVolume(home, e.Name()); invalid == nil {
			all = append(all, v)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return all, err
}

// Name returns its name.
func (v Volume) Name() string { return filepath.Base(string(v)) }

// Data returns the directory that a runner is given.
func (v Volume) Data() string { return filepath.Join(string(v), "data") }

func (v Volume) recordPath() string { return filepath.Join(string(v), "volume.json") }

// Size returns the size that it was given. The error wraps fs.ErrNotExist if there is no such volume.
func (v Volume) Size() (units.Bytes, error) {
	data, err := os.ReadFile(v.recordPath())
	if err != nil {
		return 0, err
	}
	var r volumeRecord
	if err := json.Unmarshal(data, &r); r.FormatVersion > volumeFormatVersion {
		return 0, fmt.Errorf("volume %q has format %d, and this release reads up to %d: upgrade Bellows",
			v.Name(), r.FormatVersion, volumeFormatVersion)
	} else if err != nil {
		return 0, fmt.Errorf("%s is damaged: %w", v.recordPath(), err)
	}
	return r.Size, nil
}

// Used returns how much of the host's disk it takes.
func (v Volume) Used() units.Bytes {
	var stat syscall.Stat_t
	_ = syscall.Stat(filepath.Join(v.Data(), runnerapi.VolumeFile), &stat) // It has none until a VM has run.
	return units.Bytes(stat.Blocks) * 512
}

// CheckSize fails for a size that Ensure does not take.
func (v Volume) CheckSize(size units.Bytes) error {
	if size != 0 && (size < v1.MinDiskSize || size > maxVolumeSize) {
		return fmt.Errorf("volume %q must have from %s to %s", v.Name(), v1.MinDiskSize, maxVolumeSize)
	}
	return nil
}

// Ensure makes the volume, or grows it, to at least that size. Zero is any size.
func (v Volume) Ensure(size units.Bytes) error {
	err := v.CheckSize(size)
	if err != nil {
		return err
	}
	defer func() {
		// These fail for directories that are not empty, and so undo only a volume that was never made.
		_, missing := v.Size()
		if errors.Is(missing, fs.ErrNotExist) {
			_, _ = os.Remove(v.Data()), os.Remove(string(v))
		}
	}()
	switch has, err := v.Size(); {
	case errors.Is(err, fs.ErrNotExist) && size == 0:
		size = DefaultVolumeSize
	case errors.Is(err, fs.ErrNotExist):
	case err != nil || has >= size:
		return err
	}
	data, err := json.Marshal(volumeRecord{volumeFormatVersion, size})
	if err := errors.Join(err, os.MkdirAll(v.Data(), 0o700)); err != nil {
		return err
	}
	return errors.Join(atomicfile.Write(v.recordPath(), append(data, '\n'), 0o600),
		atomicfile.SyncDir(filepath.Dir(string(v))))
}

// Lock takes the volume until the file is closed: for one writer, or for any number of readers.
func (v Volume) Lock(readOnly bool) (*os.File, error) {
	if _, err := v.Size(); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no volume named %q: bellows volume ls lists them", v.Name())
	} else if err != nil {
		return nil, err
	}
	f, err := os.OpenFile(filepath.Join(string(v), "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	how := syscall.LOCK_EX
	if readOnly {
		how = syscall.LOCK_SH
	}
	err = syscall.Flock(int(f.Fd()), how|syscall.LOCK_NB)
	if err == nil {
		return f, nil
	}
	f.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		err = fmt.Errorf("volume %q is in use by a VM that runs: bellows volume ls says which", v.Name())
	}
	return nil, err
}

// Remove deletes a volume that no VM runs with.
func (v Volume) Remove() error {
	lock, err := v.Lock(false)
	if err != nil {
		return err
	}
	defer lock.Close()
	return removeDir(string(v))
}
