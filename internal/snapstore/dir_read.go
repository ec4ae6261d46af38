package snapstore

import (
	"context"
	"fmt"
	"os"

	"github.com/cespare/xxhash/v2"
)

// Local is a Reader of a snapshot in a Dir.
type Local struct {
	name, dir string
	lock      *os.File
	record    record
}

// Manifest implements Reader.
func (l *Local) Manifest() Manifest { return l.record.Manifest }

// Close implements Reader.
func (l *Local) Close() { l.lock.Close() }

// Path returns the file of a part, which must never be written.
func (l *Local) Path(part PartName) string { return partPath(l.dir, part) }

// Check is Verify for files that were written since the snapshot was taken, going by their sizes and times. It reads
// no others, so it takes no longer for a large snapshot.
func (l *Local) Check(ctx context.Context, m Manifest) error {
	var changed Manifest
	for _, p := range m.Parts {
		if info, err := os.Stat(l.Path(p.Name)); err != nil || StampOf(info) != l.record.Files[p.Name].Stamp {
			changed.Parts = append(changed.Parts, p)
		}
	}
	return Verify(ctx, l, changed)
}

// Read implements Reader.
func (l *Local) Read(ctx context.Context, part PartName) Extents {
	return func(yield func(Extent, error) bool) {
		read := l.readStream
		if part.IsDisk() {
			read = l.readDisk
		}
		if err := read(ctx, part, func(e Extent) bool { return yield(e, nil) }); err != nil {
			yield(Extent{}, Named(l.name, err))
		}
	}
}

func (l *Local) readStream(ctx context.Context, part PartName, yield func(Extent) bool) error {
	file := l.record.Files[part]
	stream, err := OpenEncrypted(l.Path(part), part, file.Key, file.Checksum)
	if err != nil {
		return err
	}
	defer stream.Close()
	for e, err := range StreamExtents(stream) {
		if err == nil {
			err = context.Cause(ctx)
		}
		if err != nil || !yield(e) {
			return err
		}
	}
	return nil
}

func (l *Local) readDisk(ctx context.Context, part PartName, yield func(Extent) bool) error {
	f, err := openPart(l.Path(part), part)
	if err != nil {
		return err
	}
	defer f.Close()
	want := l.record.Files[part]
	info, err := f.Stat()
	if err != nil {
		return err
	} else if info.Size() != want.Stamp.Size {
		return Corrupt(fmt.Sprintf("its %s file has %d bytes instead of %d", part, info.Size(), want.Stamp.Size))
	}
	digest := xxhash.New()
	for e, err := range hashed(FileExtents(ctx, f), digest) {
		if err != nil || !yield(e) {
			return err
		}
	}
	if digest.Sum64() != want.Digest {
		return errChanged(part)
	}
	return nil
}
