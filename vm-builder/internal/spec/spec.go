// Package spec reads the spec file, which says what a VM image has beyond its source.
package spec

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/proto/vmimage"
)

const maxSize = units.MiB

// Spec is a checked spec file. It holds no pointers, so equal specs print the same.
type Spec struct {
	Commands     []vmimage.Command
	ShutdownHook string
	// Files are the build context of Build and Merge.
	Files []File
	// Build holds Dockerfile stages, and Merge the lines that go on top of the source.
	Build, Merge string
	// BuildArgs holds NAME=value pairs. They come from the command line.
	BuildArgs []string
}

// Load reads a spec file, and the files on the host that it names.
func Load(path string) (Spec, error) {
	f, err := os.Open(path)
	if err != nil {
		return Spec{}, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, int64(maxSize)+1))
	if err != nil {
		return Spec{}, err
	}
	s, err := parse(data)
	for i := 0; err == nil && i < len(s.Files); i++ {
		err = s.Files[i].examine(filepath.Dir(path))
		if err != nil {
			err = fmt.Errorf("files[%d].hostPath: %w", i, err)
		}
	}
	if err != nil {
		return Spec{}, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

func parse(data []byte) (Spec, error) {
	if units.Bytes(len(data)) > maxSize {
		return Spec{}, fmt.Errorf("it is larger than the limit of %s: name large files with hostPath", maxSize)
	}
	d, err := decode(data)
	if err != nil {
		return Spec{}, err
	}
	if problems := d.problems(); len(problems) > 0 {
		return Spec{}, errors.New(strings.Join(problems, "; "))
	}
	s := Spec{ShutdownHook: d.ShutdownHook, Build: d.Build, Merge: d.Merge}
	for _, c := range d.Commands {
		s.Commands = append(s.Commands, vmimage.Command(c))
	}
	for _, f := range d.Files {
		file := File{Name: filepath.Clean(f.Filename), HostPath: f.HostPath, Mode: 0o644}
		if f.Content != nil {
			file.Content = *f.Content
		}
		s.Files = append(s.Files, file)
	}
	return s, nil
}

// Warnings names the parts that have no effect.
func (s Spec) Warnings() (warnings []string) {
	merges := len(instructions(s.Merge)) > 0
	if len(s.Files) > 0 && !merges {
		warnings = append(warnings,
			"the spec's files are only the build context: put one in the image with `merge: COPY NAME /PATH`")
	}
	if len(instructions(s.Build)) > 0 && !merges {
		warnings = append(warnings, "the spec's build is ignored, as no merge copies from it")
	}
	if len(s.BuildArgs) > 0 && !merges {
		warnings = append(warnings, "--build-arg is ignored without a spec that has a merge")
	}
	return warnings
}
