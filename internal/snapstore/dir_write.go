package snapstore

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/internal/dirs"
	"github.com/bellows-vm/bellows/internal/diskspace"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// minFree is the space that a snapshot leaves for the VMs on the same file system, which would pause without it.
const minFree = 256 * units.MiB

type dirWriter struct {
	dir           Dir
	name, staging string
	lock          *os.File
	parts         []Part
	files         map[PartName]partFile
}

// partPath keeps a name from another store's manifest inside the directory.
func partPath(dir string, part PartName) string {
	name := filepath.Base(string(part))
	if part.IsDisk() {
		name += runnerapi.RawSuffix
	}
	return filepath.Join(dir, name)
}

func (w *dirWriter) Write(_ context.Context, name PartName, size units.Bytes, content Extents) error {
	part, path := Part{Name: name, Size: size}, partPath(w.staging, name)
	content = While(content, func() error { return CheckSpace(w.staging, 0) })
	write := writeStream
	if name.IsDisk() {
		write = writeDisk
	}
	file, err := write(path, &part, content)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	file.Stamp = StampOf(info)
	w.parts, w.files[name] = append(w.parts, part), file
	return os.Chmod(path, 0o400)
}

// CheckSpace fails with ENOSPC unless a directory's file system can spare that many more bytes.
func CheckSpace(dir string, needed units.Bytes) error {
	free, total, err := diskspace.Free(dir)
	spare := free - min(minFree, total/20)
	switch {
	case err != nil || spare >= needed:
		return err
	case needed > 0:
		return fmt.Errorf("%w: it needs up to %s, and %s can be spared",
			unix.ENOSPC, needed.RoundUp(units.MiB), max(spare, 0).RoundDown(units.MiB))
	default:
		return &fs.PathError{Op: "write to", Path: filepath.Dir(dir), Err: unix.ENOSPC}
	}
}

func writeStream(path string, part *Part, content Extents) (file partFile, err error) {
	hostKey, err := dirs.SleepKey()
	if err == nil {
		file.Key, err = NewPersistentKey(hostKey)
	}
	if err != nil {
		return file, err
	}
	stream := Stream(content, part.Size)
	defer stream.Close()
	file.Checksum, err = WriteEncrypted(path, stream, file.Key)
	part.Size, part.Data = file.Checksum.Size, file.Checksum.Size
	return file, err
}

func writeDisk(path string, part *Part, content Extents) (partFile, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return partFile{}, err
	}
	defer f.Close()
	digest := xxhash.New()
	content = Counted(hashed(content, digest), func(n units.Bytes) { part.Data += n })
	if err := WriteExtents(f, content); err != nil {
		return partFile{}, err
	}
	err = cmp.Or(f.Truncate(int64(part.Size)), f.Sync())
	return partFile{Digest: digest.Sum64()}, err
}

// hashed yields the blocks that are not zeros, and hashes each with its offset. So the digest does not depend on
// where a file has holes.
func hashed(content Extents, digest *xxhash.Digest) Extents {
	return func(yield func(Extent, error) bool) {
		for e, err := range NonZero(content) {
			var offset [8]byte
			at := uint64(e.Offset)
			for block := range slices.Chunk(e.Data, BlockSize) {
				binary.LittleEndian.PutUint64(offset[:], at)
				_, _ = digest.Write(offset[:])
				_, _ = digest.Write(block)
				at += BlockSize
			}
			if !yield(e, err) {
				return
			}
		}
	}
}

func (w *dirWriter) Commit(ctx context.Context, m *Manifest) error {
	m.Parts = w.parts
	m.Stored = m.Data()
	data, err := dirFormat.Encode(record{*m, w.files})
	if err == nil {
		err = cmp.Or(atomicfile.Write(filepath.Join(w.staging, manifestFile), data, 0o400), context.Cause(ctx))
	}
	if err != nil {
		return err
	}
	// A snapshot's directory is never empty, so this cannot replace one.
	err = os.Rename(w.staging, w.dir.path(w.name))
	if errors.Is(err, fs.ErrExist) {
		return Named(w.name, ErrExists)
	} else if err != nil {
		return err
	}
	w.lock.Close()
	return atomicfile.SyncDir(string(w.dir))
}

func (w *dirWriter) Close() {
	_ = os.RemoveAll(w.staging)
	w.lock.Close()
}
