package spec

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// File is one file of the build context.
type File struct {
	// Name is a clean relative path.
	Name string
	Mode fs.FileMode
	// Content counts unless there is a HostPath.
	Content  string
	HostPath string
	// digest makes a spec differ when the file at HostPath does.
	digest v1.Hash
}

// Open returns the file's content.
func (f File) Open() (io.ReadCloser, error) {
	if f.HostPath == "" {
		return io.NopCloser(strings.NewReader(f.Content)), nil
	}
	return os.Open(f.HostPath)
}

// examine looks at the file on the host. A relative path starts at dir.
func (f *File) examine(dir string) (err error) {
	if f.HostPath == "" {
		return nil
	}
	if !filepath.IsAbs(f.HostPath) {
		f.HostPath, err = filepath.Abs(filepath.Join(dir, f.HostPath))
		if err != nil {
			return err
		}
	}
	info, err := os.Stat(f.HostPath)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file: list each file by itself", f.HostPath)
	}
	content, err := f.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	f.Mode = info.Mode().Perm()
	f.digest, _, err = v1.SHA256(content)
	return err
}
