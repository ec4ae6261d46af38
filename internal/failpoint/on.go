//go:build failpoints

package failpoint

import (
	"os"
	"path/filepath"
	"time"
)

// At waits if the folder $BELLOWS_FAILPOINTS has a file of that name. It renames the file
// to NAME.held, and goes on when the test removes that.
func At(name string) {
	dir := os.Getenv("BELLOWS_FAILPOINTS")
	armed, held := filepath.Join(dir, name), filepath.Join(dir, name+".held")
	if dir == "" || os.Rename(armed, held) != nil {
		return
	}
	for _, err := os.Stat(held); err == nil; _, err = os.Stat(held) {
		time.Sleep(5 * time.Millisecond)
	}
}
