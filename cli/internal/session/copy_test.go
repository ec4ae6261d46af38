package session

import (
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/pkg/sftp"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

// guest serves this host's files.
func guest(t *testing.T) Guest {
	near, far := net.Pipe()
	t.Cleanup(func() { near.Close() })
	server, err := sftp.NewServer(far)
	must(t, err)
	go server.Serve() //nolint:errcheck // It ends with the pipe.
	g, err := ConnectGuest(t.Context(), func(string) io.ReadWriteCloser { return near })
	must(t, err)
	return g
}

func tree(t *testing.T, dir string) string {
	var lines []string
	must(t, filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			content, _ := os.ReadFile(name)
			lines = append(lines, fmt.Sprintf("%s %s %s", name[len(dir)+1:], info.Mode(), content))
		}
		return err
	}))
	return strings.Join(lines, ", ")
}

func TestCopyingFollowsCp(t *testing.T) {
	g, from := guest(t), t.TempDir()
	must(t, os.Mkdir(from+"/d", 0o755), os.WriteFile(from+"/d/f é", []byte("new"), 0o600),
		os.Chmod(from+"/d/f é", 0o750|fs.ModeSetuid), os.Symlink("f é", from+"/d/l"))
	const old, file, link = "old -rw------- old", "f é -rwxr-x--- new", "l Lrwxrwxrwx new"
	for _, c := range []struct{ from, to, want string }{
		{"d/f é", "", file + ", " + old},
		{"d/f é", "old", "old -rwxr-x--- new"},
		{"d/l", "n", "n -rwxr-x--- new, " + old},
		{"d", "", "d/" + file + ", d/" + link + ", " + old},
		{"d/", "n/", "n/" + file + ", n/" + link + ", " + old},
		{"d/.", "", file + ", " + link + ", " + old},
		{"d/f é", "n/", "fails"},
		{"d", "old", "fails"},
		{"absent", "old", "fails"},
	} {
		for direction, transfer := range map[string]func(from, to string) ([]string, error){
			"up": g.Upload, "down": g.Download,
		} {
			to := t.TempDir()
			must(t, os.WriteFile(to+"/old", []byte("old"), 0o600))
			_, err := transfer(from+"/"+c.from, to+"/"+c.to)
			got := tree(t, to)
			if err != nil && got == old {
				got = "fails"
			}
			if got != c.want {
				t.Errorf("%s, %q to %q: %s (%v), want %s", direction, c.from, c.to, got, err, c.want)
			}
		}
	}
}

func TestALinkFromAGuestLeadsNoLaterCopyOutside(t *testing.T) {
	g, from, to, outside := guest(t), t.TempDir(), t.TempDir(), t.TempDir()
	must(t, os.Symlink(outside, from+"/x"))
	_, err := g.Download(from+"/.", to)
	must(t, err, os.Remove(from+"/x"), os.Mkdir(from+"/x", 0o755), os.WriteFile(from+"/x/planted", nil, 0o644))
	for _, source := range []string{"/.", "/x"} {
		_, err = g.Download(from+source, to)
		if err == nil || tree(t, outside) != "" {
			t.Errorf("%s: the error is %v, and outside is: %s", source, err, tree(t, outside))
		}
	}
}

func TestOnlyAFileIsReplacedByAFile(t *testing.T) {
	g, dir := guest(t), t.TempDir()
	must(t, os.WriteFile(dir+"/file", nil, 0o600), syscall.Mkfifo(dir+"/pipe", 0o600), os.Symlink("file", dir+"/link"))
	for _, transfer := range []func(from, to string) ([]string, error){g.Upload, g.Download} {
		for _, kind := range []string{"pipe", "link"} {
			if _, err := transfer(dir+"/file", dir+"/"+kind); err == nil ||
				!strings.Contains(err.Error(), kind+", and cannot be replaced by a file") {
				t.Errorf("over a %s: %v", kind, err)
			}
		}
	}
}
