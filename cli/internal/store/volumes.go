package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/internal/diskspace"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// DefaultVolumeSize is sparse, like every volume.
	DefaultVolumeSize = 10 * units.GiB
	maxVolumeSize     = 16 * units.TiB
	// volumeFormatVersion covers the whole directory.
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
		return "", fmt.Errorf("%q is not a valid volume name: use lower-case letters, digits, '-' and '.'", name)
	}
	return Volume(filepath.Join(home, "volumes", name)), nil
}

// VolumeOf returns the volume of a disk that has a claim, in a valid VM of that name.
func VolumeOf(home, vm string, d v1.Disk) Volume {
	v, _ := NamedVolume(home, d.ClaimName(vm))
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

// Name returns the volume's name.
func (v Volume) Name() string { return filepath.Base(string(v)) }

// Data returns the directory that a runner is given.
func (v Volume) Data() string { return filepath.Join(string(v), "data") }

func (v Volume) recordPath() string { return filepath.Join(string(v), "volume.json") }

// Size returns the volume's nominal size. The error wraps fs.ErrNotExist if there is no such volume.
func (v Volume) Size() (units.Bytes, error) {
	data, err := os.ReadFile(v.recordPath())
	if err != nil {
		return 0, err
	}
	var r volumeRecord
	err = json.Unmarshal(data, &r)
	if r.FormatVersion > volumeFormatVersion {
		return 0, fmt.Errorf("volume %q has format %d, and this release reads up to %d: upgrade Bellows",
			v.Name(), r.FormatVersion, volumeFormatVersion)
	} else if err != nil {
		return 0, fmt.Errorf("%s is damaged: %w", v.recordPath(), err)
	}
	return r.Size, nil
}

// Missing reports whether the volume does not exist.
func (v Volume) Missing() bool {
	_, err := os.Stat(v.recordPath())
	return errors.Is(err, fs.ErrNotExist)
}

// NotFound returns the error for a volume that does not exist.
func (v Volume) NotFound() error {
	return fmt.Errorf("there is no volume named %q: bellows volume ls lists them", v.Name())
}

// Used returns the space that the volume occupies on the host, without what it shares with a snapshot.
func (v Volume) Used() units.Bytes { return diskspace.AllocatedAt(v.Disk().File) }

// Disk returns the volume's disk, which exists once a VM has used it.
func (v Volume) Disk() Disk {
	raw, overlay := filepath.Join(v.Data(), runnerapi.VolumeFile), filepath.Join(v.Data(), runnerapi.VolumeOverlayFile)
	if exists(raw) || !exists(overlay) {
		return Disk{File: raw}
	}
	return Disk{File: overlay, Base: filepath.Join(v.Data(), runnerapi.VolumeBaseFile)}
}

// HasData reports whether a VM has used the volume.
func (v Volume) HasData() bool { return exists(v.Disk().File) }

// CheckSize fails for a size that Ensure would reject.
func (v Volume) CheckSize(size units.Bytes) error {
	if size != 0 && (size < v1.MinDiskSize || size > maxVolumeSize) {
		return fmt.Errorf("the size of volume %q must be from %s to %s", v.Name(), v1.MinDiskSize, maxVolumeSize)
	}
	return nil
}

// Ensure creates the volume, or grows it to at least that size. Zero accepts any size.
func (v Volume) Ensure(size units.Bytes) error {
	if err := v.CheckSize(size); err != nil {
		return err
	}
	defer func() {
		// Clean up after a failed creation. Remove fails on a directory that has any data.
		if v.Missing() {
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

// Lock locks the volume until the file is closed, for one writer or any number of readers.
func (v Volume) Lock(readOnly bool) (*os.File, error) {
	if _, err := v.Size(); errors.Is(err, fs.ErrNotExist) {
		return nil, v.NotFound()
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
		err = fmt.Errorf("volume %q is in use by a running VM: bellows volume ls shows which", v.Name())
	}
	return nil, err
}

// Remove deletes the volume, unless a running VM uses it.
func (v Volume) Remove() error {
	lock, err := v.Lock(false)
	if err != nil {
		return err
	}
	defer lock.Close()
	return removeDir(string(v))
}

// Rename gives the volume a name that is free, unless a running VM uses it.
func (v Volume) Rename(to Volume) error {
	lock, err := v.Lock(false)
	if err != nil {
		return err
	}
	defer lock.Close()
	return cmp.Or(os.Rename(string(v), string(to)), atomicfile.SyncDir(filepath.Dir(string(v))))
}

// Import atomically creates the volume from a copy of a root disk.
func (v Volume) Import(ctx context.Context, disk Disk) error {
	all := filepath.Dir(string(v))
	staging := Volume(filepath.Join(all, ".new-"+v.Name()))
	defer os.RemoveAll(string(staging))
	file := filepath.Join(staging.Data(), runnerapi.VolumeFile)
	if err := os.MkdirAll(staging.Data(), 0o700); err != nil {
		return err
	}
	if err := disk.Flatten(ctx, file); err != nil {
		return err
	}
	info, err := os.Stat(file)
	if err != nil {
		return err
	}
	err = errors.Join(os.Chmod(file, 0o600), atomicfile.SyncDir(staging.Data()), staging.Ensure(units.Bytes(info.Size())))
	if err == nil {
		err = os.Rename(string(staging), string(v))
	}
	return errors.Join(err, atomicfile.SyncDir(all))
}

// imagePrefix starts the name of a disk that is for one of the image's VOLUMEs.
const imagePrefix = "image-volume-"

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// IsImageVolume reports whether a disk is for one of the image's VOLUMEs.
func IsImageVolume(d v1.Disk) bool {
	return d.PersistentVolumeClaim != nil && strings.HasPrefix(d.Name, imagePrefix)
}

// FromImagePrefix starts the name of any other disk whose volume, when it is new, gets the image's files at its path.
const FromImagePrefix = "from-image-"

// StartsFromImage reports whether a disk's volume gets those files.
func StartsFromImage(d v1.Disk) bool {
	return IsImageVolume(d) || d.PersistentVolumeClaim != nil && strings.HasPrefix(d.Name, FromImagePrefix)
}

// Covers reports whether a clean path is on a disk, or is where it is mounted.
func Covers(d v1.Disk, at string) bool { return strings.HasPrefix(at+"/", path.Clean(d.MountPath)+"/") }

// ImageVolumeDisks returns a disk for each of an image's VOLUMEs that no disk of the VM covers. The volume's name
// depends only on the VM's name and the path, so the next VM of that name finds it.
func ImageVolumeDisks(vm *v1.VirtualMachine, paths []string) (added []v1.Disk) {
	for _, at := range paths {
		covers := func(d v1.Disk) bool { return Covers(d, at) }
		if slices.ContainsFunc(vm.Spec.Disks, covers) || slices.ContainsFunc(added, covers) {
			continue
		}
		added = append(added, ImageVolumeDisk(vm.Name, at))
	}
	return added
}

// ImageVolumeDisk returns the disk of a VM for the image's VOLUME at that path.
func ImageVolumeDisk(vm, at string) v1.Disk {
	// Without the hash, another VM and path could produce the same name.
	hash := fmt.Sprintf("%.4x", sha256.Sum256([]byte(vm+at)))
	return v1.Disk{
		Name: imagePrefix + hash, MountPath: at,
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: VolumeName(vm+"-"+path.Base(at), hash)},
	}
}

// VolumeName builds a valid volume name from readable words and a unique suffix.
func VolumeName(words, suffix string) string {
	const most = 200
	words = notInName.ReplaceAllString(strings.ToLower(words), "-")
	return strings.Trim(words[:min(len(words), most)], "-") + "-" + suffix
}

// IsDiskOf reports whether a VM has the volume among its disks.
func (v Volume) IsDiskOf(vm *v1.VirtualMachine) bool {
	return slices.ContainsFunc(vm.Spec.Disks, func(d v1.Disk) bool { return d.ClaimName(vm.Name) == v.Name() })
}

// MayBeUsed reports whether a VM has the volume as a disk, or cannot be read.
func (v Volume) MayBeUsed() bool {
	dirs, err := ListVMs(filepath.Dir(filepath.Dir(string(v))))
	return err != nil || slices.ContainsFunc(dirs, func(dir VMDir) bool {
		record, err := dir.Load()
		return err != nil || v.IsDiskOf(record.VM)
	})
}

// Digest identifies the content of a volume's files.
func (v Volume) Digest() (string, error) {
	sum, disk := sha256.New(), v.Disk()
	for _, path := range []string{disk.File, disk.Base} {
		if !exists(path) {
			continue
		}
		f, err := os.Open(path)
		if err != nil {
			return "", err
		}
		_, err = io.Copy(sum, f)
		if err := errors.Join(err, f.Close()); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil)), nil
}
