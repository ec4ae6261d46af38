package imagetest

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/internal/subprocess"
)

// Disk is a raw ext4 image, read by path and so independently of how the builder wrote it.
type Disk struct {
	T    testing.TB
	Path string
}

// OpenQcow2 converts a finished image for reading.
func OpenQcow2(t testing.TB, path string) Disk {
	t.Helper()
	d := Disk{t, filepath.Join(t.TempDir(), "disk.raw")}
	_, err := subprocess.QemuImg.Run(t.Context(),
		subprocess.Call{Args: []string{"convert", "-f", "qcow2", "-O", "raw", path, d.Path}})
	Check(t, err)
	return d
}

// Debugfs returns the output of a request, followed by its error messages.
func (d Disk) Debugfs(request string) string {
	d.T.Helper()
	var out strings.Builder
	stderr, err := subprocess.Debugfs.Run(d.T.Context(),
		subprocess.Call{Args: []string{"-R", request, d.Path}, Stdout: &out})
	Check(d.T, err)
	_, messages, _ := strings.Cut(stderr, "\n")
	return out.String() + messages
}

// Expect checks that a request prints each of want, with runs of white space as one space.
func (d Disk) Expect(request string, want ...string) {
	d.T.Helper()
	got := strings.Join(strings.Fields(d.Debugfs(request)), " ") + " "
	for _, w := range want {
		if !strings.Contains(got, w+" ") {
			d.T.Errorf("%s: want %q in: %s", request, w, got)
		}
	}
}

// Field returns the word after "label:" in what a request prints.
func (d Disk) Field(request, label string) string {
	d.T.Helper()
	out := d.Debugfs(request)
	m := regexp.MustCompile(regexp.QuoteMeta(label) + `:\s+(\S+)`).FindStringSubmatch(out)
	if m == nil {
		d.T.Fatalf("%s: no %s in: %s", request, label, out)
	}
	return m[1]
}

// WantError checks that err is one line that holds each of want.
func WantError(t testing.TB, err error, want ...string) {
	t.Helper()
	for _, w := range want {
		if err == nil || !strings.Contains(err.Error(), w) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got the error %v, want one line with %q", err, w)
		}
	}
}
