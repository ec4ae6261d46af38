package local

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/vm-builder/builder"
)

// Image is one in the store.
type Image struct {
	Name string `json:"name"`
	// Named is false for one that was converted on the way to a VM.
	Named  bool        `json:"named"`
	Digest string      `json:"digest"`
	Size   units.Bytes `json:"sizeBytes"`
	Stored time.Time   `json:"stored"`
	VMs    []string    `json:"vms"`
}

// users names the VMs by the digests of their images.
func (h Host) users() (map[string][]string, error) {
	dirs, err := store.ListVMs(h.Home)
	users := map[string][]string{}
	for _, dir := range dirs {
		digest := dir.BaseDigest()
		users[digest] = append(users[digest], dir.Name())
	}
	return users, err
}

// Images returns those that can be read, and an error for the others.
func (h Host) Images() (images []Image, err error) {
	imageStore, err1 := builder.OpenStore(h.Home)
	users, err2 := h.users()
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	entries, err := imageStore.List()
	for _, e := range entries {
		images = append(images, Image{e.Name, e.Named, e.Digest, e.Size, e.Stored, append([]string{}, users[e.Digest]...)})
	}
	return images, err
}

// RemoveImage deletes what run would take the name for.
func (h Host) RemoveImage(name string) error {
	imageStore, err := builder.OpenStore(h.Home)
	if err != nil {
		return err
	}
	named := name
	if image, err := imageStore.Get(name); err == nil {
		named = image.Name
	}
	entries, _ := imageStore.List()
	built := slices.ContainsFunc(entries, func(e builder.Entry) bool { return e.Named && e.Name == named })
	removed, err := imageStore.Remove(func(e builder.Entry) bool { return e.Named == built && e.Name == named })
	if err == nil && removed == nil {
		return fmt.Errorf("there is no image named %q: bellows image ls lists them", name)
	} else if err != nil && removed != nil {
		return fmt.Errorf("%s is removed, but its disk is not: %w", name, err)
	}
	return err
}

// PruneImages deletes those that no VM uses, and keeps the named ones unless all is set.
func (h Host) PruneImages(all bool) ([]builder.Entry, error) {
	imageStore, err1 := builder.OpenStore(h.Home)
	users, err2 := h.users()
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	return imageStore.Remove(func(e builder.Entry) bool { return users[e.Digest] == nil && (all || !e.Named) })
}
