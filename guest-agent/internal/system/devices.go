package system

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/bellows-vm/bellows/internal/backoff"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

const deviceTimeout = time.Minute

// findDevice waits for a device of a sysfs class whose attribute has a value, and returns its node. Drivers probe their
// devices asynchronously.
func findDevice(class, attribute, value string) (string, error) {
	for start := time.Now(); time.Since(start) < deviceTimeout; time.Sleep(time.Millisecond) {
		devices, _ := os.ReadDir(filepath.Join("/sys/class", class))
		for _, d := range devices {
			got, _ := os.ReadFile(filepath.Join("/sys/class", class, d.Name(), attribute))
			if strings.TrimSpace(string(got)) == value {
				return "/dev/" + d.Name(), nil
			}
		}
	}
	return "", fmt.Errorf("no %s device with %s %q appeared within %s: the kernel may lack its virtio driver",
		class, attribute, value, deviceTimeout)
}

// OpenPort opens the serial port that leads to the runner.
func OpenPort() (io.ReadWriter, error) {
	node, err := findDevice("virtio-ports", "name", guestapi.PortName)
	if err != nil {
		return nil, err
	}
	f, err := os.OpenFile(node, os.O_RDWR, 0)
	return port{f}, err
}

// port retries on EOF, which the device returns whenever the host's side is closed.
type port struct{ *os.File }

func (p port) Read(buf []byte) (int, error) {
	for pause := time.Millisecond; ; pause = backoff.Double(pause, 0, 100*time.Millisecond) {
		if n, err := p.File.Read(buf); !errors.Is(err, io.EOF) {
			return n, err
		}
		time.Sleep(pause)
	}
}
