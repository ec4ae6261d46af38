package session

import (
	"context"
	"crypto/rand"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/pkg/sftp"
)

// Guest is an SFTP session with a guest.
type Guest struct {
	ctx      context.Context
	client   *sftp.Client
	tempName string
}

// ConnectGuest starts SFTP on the stream that open returns. open receives the temporary name under which files are
// written. ctx cancels copies; the stream should outlive it, so that a partial file can be removed.
func ConnectGuest(ctx context.Context, open func(tempName string) io.ReadWriteCloser) (Guest, error) {
	tempName := ".bellows-" + rand.Text()[:8]
	stream := open(tempName)
	client, err := sftp.NewClientPipe(stream, stream, sftp.UseConcurrentWrites(true))
	return Guest{ctx, client, tempName}, err
}

// Upload copies from this host to the guest. It skips, and returns, devices, pipes and sockets.
func (g Guest) Upload(from, to string) (skipped []string, err error) {
	c := copier{ctx: g.ctx, tempName: g.tempName, from: hostSource{}, to: guestFiles{g.client}}
	info, err := c.from.Stat(from)
	if err != nil {
		return nil, pathError(from, err)
	}
	dir, name, err := destination(from, info, to, g.client.Stat)
	if err == nil {
		err = c.copy(from, join(dir, name), info)
	}
	return c.skipped, err
}

// Download is the reverse of Upload. It writes nothing outside the destination, whatever symbolic links the
// guest reports.
func (g Guest) Download(from, to string) (skipped []string, err error) {
	c := copier{ctx: g.ctx, tempName: g.tempName, from: guestFiles{g.client}}
	info, err := c.from.Stat(from)
	if err != nil {
		return nil, pathError(from, err)
	}
	dir, name, err := destination(from, info, to, os.Stat)
	if err != nil {
		return c.skipped, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, pathError(dir, err)
	}
	defer root.Close()
	c.to = hostSink{root}
	err = c.copy(from, name, info)
	return c.skipped, err
}

type guestFiles struct{ *sftp.Client }

func (g guestFiles) Open(name string) (io.ReadCloser, error) { return g.Client.Open(name) }
func (g guestFiles) Rename(from, to string) error            { return g.PosixRename(from, to) }

func (g guestFiles) CopyOwner(name string, from fs.FileInfo) {
	if stat, ok := from.Sys().(*sftp.FileStat); ok {
		_ = g.Chown(name, int(stat.UID), int(stat.GID))
	}
}

func (g guestFiles) Mkdir(name string) error {
	if err := g.Client.Mkdir(name); err != nil {
		return err
	}
	return g.Chmod(name, 0o700)
}

func (g guestFiles) Create(name string) (io.WriteCloser, error) {
	f, err := g.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, err
	}
	return f, f.Chmod(0o600)
}

type hostSource struct{}

func (hostSource) Stat(name string) (fs.FileInfo, error)   { return os.Stat(name) }
func (hostSource) Open(name string) (io.ReadCloser, error) { return os.Open(name) }
func (hostSource) ReadLink(name string) (string, error)    { return os.Readlink(name) }

func (hostSource) ReadDir(name string) ([]fs.FileInfo, error) {
	dir, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdir(0)
}

type hostSink struct{ *os.Root }

func (h hostSink) Mkdir(name string) error { return h.Root.Mkdir(name, 0o700) }

func (h hostSink) Create(name string) (io.WriteCloser, error) {
	return h.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

func (h hostSink) CopyOwner(name string, from fs.FileInfo) {
	if stat, ok := from.Sys().(*syscall.Stat_t); ok {
		_ = h.Chown(name, int(stat.Uid), int(stat.Gid))
	}
}
