//go:build failpoints

package failpoint

import (
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

// At waits if the directory $BELLOWS_FAILPOINTS has a file of that name. It renames the file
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

// Enabled reports whether that directory has a file of that name.
func Enabled(name string) bool {
	dir := os.Getenv("BELLOWS_FAILPOINTS")
	_, err := os.Stat(filepath.Join(dir, name))
	return dir != "" && err == nil
}

// A program that gets SIGUSR1 says how many goroutines it has, as the target of the link "goroutines" in
// that directory.
func init() {
	dir := os.Getenv("BELLOWS_FAILPOINTS")
	if dir == "" {
		return
	}
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGUSR1)
	go func() {
		for range asked {
			_ = os.Symlink(strconv.Itoa(runtime.NumGoroutine()), filepath.Join(dir, "goroutines"))
		}
	}()
}
