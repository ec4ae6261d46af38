// Package procfs reads the kernel's statistics, and waits for its alarms, cheaply enough to do so a hundred times a
// second on an emulated CPU: files stay open, and nothing is allocated.
package procfs

import (
	"bytes"
	"io/fs"
	"unsafe"

	"golang.org/x/sys/unix"
)

// File is a file that the kernel regenerates on each read. It is not safe for concurrent use.
type File struct {
	path   string
	fd     int
	buffer []byte
}

// Open opens a file with unix.O_RDONLY or unix.O_RDWR.
func Open(path string, mode int) (*File, error) {
	fd, err := unix.Open(path, mode|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &File{path: path, fd: fd, buffer: make([]byte, 4096)}, nil
}

// Descriptor is valid until Close.
func (f *File) Descriptor() int { return f.fd }

// Close closes the file.
func (f *File) Close() error { return unix.Close(f.fd) }

// Head returns the first page of the file, which is valid until the next read.
func (f *File) Head() ([]byte, error) {
	n, err := f.readAt(0)
	return f.buffer[:n], err
}

// All returns the whole file, which is valid until the next read.
func (f *File) All() ([]byte, error) {
	for size := 0; ; {
		if size == len(f.buffer) {
			f.buffer = append(f.buffer, make([]byte, size)...)
		}
		n, err := f.readAt(size)
		if n == 0 {
			return f.buffer[:size], err
		}
		size += n
	}
}

// readAt bypasses Go's scheduler, which would wake its monitor thread at a higher cost than the read itself. That is
// safe because these files never block on a device.
func (f *File) readAt(offset int) (int, error) {
	rest := f.buffer[offset:]
	for {
		n, _, errno := unix.RawSyscall6(unix.SYS_PREAD64, uintptr(f.fd), uintptr(unsafe.Pointer(&rest[0])),
			uintptr(len(rest)), uintptr(offset), 0, 0)
		if errno == 0 {
			return int(n), nil
		} else if errno != unix.EINTR {
			return 0, &fs.PathError{Op: "read", Path: f.path, Err: errno}
		}
	}
}

// Field returns the number after the first word that is name, or 0 if there is none.
func Field(text []byte, name string) int64 {
	for from := 0; ; {
		i := bytes.Index(text[from:], []byte(name))
		if i < 0 {
			return 0
		}
		start, end := from+i, from+i+len(name)
		if (start == 0 || text[start-1] <= ' ') && end < len(text) && (text[end] == ' ' || text[end] == '=') {
			n, _ := number(text[end+1:])
			return n
		}
		from = end
	}
}

// Number returns the number with which a text starts, or 0.
func Number(text []byte) int64 {
	n, _ := number(text)
	return n
}

// number reads the digits after any spaces, and returns what follows them.
func number(text []byte) (n int64, rest []byte) {
	for len(text) > 0 && text[0] == ' ' {
		text = text[1:]
	}
	for len(text) > 0 && '0' <= text[0] && text[0] <= '9' {
		n, text = n*10+int64(text[0]-'0'), text[1:]
	}
	return n, text
}
