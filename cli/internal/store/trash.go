package store

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// removeDir renames a directory to a hidden name, and then deletes it. What a removal that was cut
// short has left goes with the next of that name.
func removeDir(dir string) error {
	// A hash, as the name may be as long as a file's can be.
	hidden := filepath.Join(filepath.Dir(dir), fmt.Sprintf(".removed-%.8x", sha256.Sum256([]byte(filepath.Base(dir)))))
	err := errors.Join(os.RemoveAll(hidden), os.Rename(dir, hidden))
	if err != nil {
		return err
	}
	return os.RemoveAll(hidden)
}
