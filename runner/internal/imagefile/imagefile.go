// Package imagefile passes a VM image's disk, or a kernel image's kernel, from its container to the runner's, as a
// descriptor over a unix socket. Nothing is copied, so a VM starts as quickly from a large image as from a small one,
// and the pods of a node share the image's page cache.
package imagefile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/bellows-vm/bellows/internal/backoff"
	"github.com/bellows-vm/bellows/internal/sockets"
	"github.com/bellows-vm/bellows/proto/vmimage"
)

const maxMessage = 4 << 10

// message accompanies the descriptor. The two sides may be of different releases.
type message struct {
	Digest string `json:"digest,omitempty"`
	Error  string `json:"error,omitempty"`
}

// Item is a file of a container image.
type Item struct {
	path, digestPath string
	ifMissing        string
}

// The files that can be served.
var (
	RootDisk = Item{
		path: vmimage.DiskPath, digestPath: vmimage.DigestPath,
		ifMissing: "the image is not a VM image, as it has no " + vmimage.DiskPath +
			": build one with vm-builder --src IMAGE --dst NAME --push",
	}
	Kernel = Item{
		path: "/vmlinuz", ifMissing: "the image in spec.guest.kernelImage has no /vmlinuz: copy the kernel to that path",
	}
)

// Serve sends an item and its digest, or an error, to the runner that connects. It returns when that runner exits.
func Serve(socket string, item Item) error {
	listener, err := sockets.ListenUnix(socket)
	if err != nil {
		return err
	}
	defer listener.Close()
	// The runner is another user, and lacks CAP_DAC_OVERRIDE.
	if err := os.Chmod(socket, 0o666); err != nil {
		return err
	}
	conn, err := listener.AcceptUnix()
	if err != nil {
		return err
	}
	defer conn.Close()
	var m message
	var rights []byte
	switch f, err := os.Open(item.path); {
	case errors.Is(err, fs.ErrNotExist):
		m.Error = item.ifMissing
	case errors.Is(err, fs.ErrPermission):
		m.Error = fmt.Sprintf("the image's %s must be readable by every user: give it mode 0644", item.path)
	case err != nil:
		m.Error = err.Error()
	default:
		defer f.Close()
		rights = syscall.UnixRights(int(f.Fd()))
		text, _ := os.ReadFile(item.digestPath)
		m.Digest = string(text[:min(len(text), 200)])
	}
	data, _ := json.Marshal(m)
	if _, _, err := conn.WriteMsgUnix(data, rights, nil); err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, conn)
	return nil
}

// File is a received file. It stays open, and Serve keeps waiting, while the File is reachable.
type File struct {
	file   *os.File
	conn   net.Conn
	Digest string
}

// Path returns a name under which this process can open the file.
func (d *File) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), d.file.Fd()) }

// Receive waits for Serve, whose image may still be being pulled.
func Receive(ctx context.Context, socket string) (*File, error) {
	conn, err := sockets.DialUnix(ctx, socket)
	for delay := 5 * time.Millisecond; err != nil; delay = backoff.Double(delay, 0, 200*time.Millisecond) {
		if !backoff.Sleep(ctx, delay) {
			return nil, context.Cause(ctx)
		}
		conn, err = sockets.DialUnix(ctx, socket)
	}
	d, err := readFile(conn.(*net.UnixConn))
	if err != nil {
		conn.Close()
	}
	return d, err
}

func readFile(conn *net.UnixConn) (*File, error) {
	_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
	data, control := make([]byte, maxMessage), make([]byte, syscall.CmsgSpace(4))
	n, controlSize, _, _, err := conn.ReadMsgUnix(data, control)
	var m message
	if err == nil {
		err = json.Unmarshal(data[:n], &m)
	}
	if err != nil {
		return nil, fmt.Errorf("receive the file from the image's container: %w", err)
	}
	if m.Error != "" {
		return nil, errors.New(m.Error)
	}
	if controls, _ := syscall.ParseSocketControlMessage(control[:controlSize]); len(controls) == 1 {
		if fds, _ := syscall.ParseUnixRights(&controls[0]); len(fds) == 1 {
			return &File{file: os.NewFile(uintptr(fds[0]), "base"), conn: conn, Digest: m.Digest}, nil
		}
	}
	return nil, errors.New("the image's container sent no file")
}
