package system

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Reseed mixes a seed into the kernel's pool, and has its generator start from that now.
func Reseed(seed []byte) error {
	f, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err == nil {
		defer f.Close()
		_, err = f.Write(seed)
	}
	if err == nil {
		err = unix.IoctlSetInt(int(f.Fd()), unix.RNDRESEEDCRNG, 0)
	}
	// A generator that has yet to start will start from the pool.
	if err != nil && !errors.Is(err, unix.ENODATA) {
		return fmt.Errorf("reseed the random generator: %w", err)
	}
	return nil
}
