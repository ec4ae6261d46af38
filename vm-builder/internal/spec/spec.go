// Package spec reads the spec file, which lists what to add to a VM image's source.
package spec

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/proto/vmimage"
)

const maxSize = units.MiB

// Spec is a validated spec file. It holds no pointers, so that equal specs print the same in a recipe.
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
		err = s.Files[i].inspect(filepath.Dir(path))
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
		warnings = append(warnings, "the spec's build is ignored because no merge copies from it")
	}
	if len(s.BuildArgs) > 0 && !merges {
		warnings = append(warnings, "--build-arg is ignored without a spec that has a merge")
	}
	return warnings
}

// maxScript is the longest argument that Linux passes to a program.
const maxScript = 128<<10 - 1

// problems returns every validation error, each with its field's path.
func (d document) problems() (problems []string) {
	refuse := func(format string, args ...any) { problems = append(problems, fmt.Sprintf(format, args...)) }
	checkScript := func(place, text string) {
		if len(text) > maxScript {
			refuse("%s is longer than %d bytes: put the script in files", place, maxScript)
		} else if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
			refuse("%s must be UTF-8 text with no NUL", place)
		}
	}

	checkScript("shutdownHook", d.ShutdownHook)
	for i, c := range d.Commands {
		if c.Name == "" {
			refuse("commands[%d].name is required", i)
		}
		if !c.Action.Valid() {
			refuse("commands[%d].sysvInitAction is %q: use sysinit, wait, once, respawn or shutdown", i, c.Action)
		}
		if strings.TrimSpace(c.Script) == "" {
			refuse("commands[%d].shell is required", i)
		}
		checkScript(fmt.Sprintf("commands[%d].shell", i), c.Script)
	}

	seen := map[string]bool{}
	for i, f := range d.Files {
		name := filepath.Clean(f.Filename)
		if !filepath.IsLocal(name) || name == "." || strings.Contains(name, "\x00") {
			refuse("files[%d].filename is %q: use a relative name inside the build context, "+
				"and place the file with COPY in merge", i, f.Filename)
		} else if seen[name] {
			refuse("files[%d].filename %q is listed twice", i, f.Filename)
		}
		seen[name] = true
		if (f.Content == nil) == (f.HostPath == "") {
			refuse("files[%d] needs either content or hostPath", i)
		}
	}
	return problems
}

// File is one file of the build context.
type File struct {
	// Name is a clean relative path.
	Name string
	Mode fs.FileMode
	// Content is used unless there is a HostPath.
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

// inspect reads the mode and digest of the file on the host. A relative path starts at dir.
func (f *File) inspect(dir string) (err error) {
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
