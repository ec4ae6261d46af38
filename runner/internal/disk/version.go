package disk

import (
	"crypto/sha256"
	"fmt"
	"os"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// ReadOnlyVersions returns, for each read-only volume, a value that changes whenever it has been mounted for writing.
func (s Store) ReadOnlyVersions() (map[string]string, error) {
	versions := map[string]string{}
	for _, d := range s.Machine.Disks {
		if d.Kind != runnerapi.Volume || !d.ReadOnly {
			continue
		}
		version, err := versionOf(d)
		if err != nil {
			return nil, fmt.Errorf("disk %s: %w", d.Name, err)
		}
		versions[d.Name] = version
	}
	return versions, nil
}

func versionOf(d runnerapi.Disk) (version string, err error) {
	path, _, err := volumePath(d)
	if err != nil {
		return "", err
	}
	f, err := openDirect(path, os.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if backingOf(path) != "" {
		info, err := f.Stat()
		if err != nil {
			return "", err
		}
		return info.ModTime().UTC().String(), nil
	}
	// ext4's superblock counts the mounts.
	err = withFirstBlock(f, func(block []byte) error {
		version = fmt.Sprintf("%x", sha256.Sum256(block[sector:]))
		return nil
	})
	return version, err
}
