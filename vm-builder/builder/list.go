package builder

import (
	"time"

	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/vm-builder/internal/store"
)

// Entry is an image as the store lists it.
type Entry struct {
	Image
	// Named is true for an image from Build, and false for one that Ensure converted.
	Named bool
	// Size is that of the file Disk, which entries with one Digest share.
	Size   units.Bytes
	Stored time.Time
}

// List returns the images in the order of their names. It may return some together with an
// error about others.
func (s *Store) List() ([]Entry, error) {
	entries, err := s.images.List()
	return s.entries(entries), err
}

// Remove deletes the images for which chosen is true, and returns them. A Disk that no image
// is left for goes at once, but for any hard link to it.
func (s *Store) Remove(chosen func(Entry) bool) ([]Entry, error) {
	removed, err := s.images.Remove(func(e store.Entry) bool { return chosen(s.entry(e)) })
	return s.entries(removed), err
}

func (s *Store) entry(e store.Entry) Entry {
	image, _ := s.image(e.Record, nil)
	return Entry{image, e.Named, e.Size, e.Stored}
}

func (s *Store) entries(stored []store.Entry) (entries []Entry) {
	for _, e := range stored {
		entries = append(entries, s.entry(e))
	}
	return entries
}
