package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bellows-vm/bellows/vm-builder/internal/progress"
	"github.com/bellows-vm/bellows/vm-builder/internal/source"
	"github.com/bellows-vm/bellows/vm-builder/internal/spec"
)

// What an engine reads and writes, in its working directory.
const (
	baseArchive   = "base.tar"
	resultArchive = "result.tar"
	dockerfile    = "Dockerfile"
	contextDir    = "context"
)

// Merge returns image with the spec's merge on top, for as long as the directory scratch lasts.
// The engine is handed the image, so every kind of source works with every engine.
func Merge(
	ctx context.Context, scratch string, image source.Image, s spec.Spec, report progress.Reporter,
) (source.Image, error) {
	dir := filepath.Join(scratch, "engine")
	repository := "localhost/vm-builder-" + strings.ToLower(rand.Text())
	base, result := repository+":base", repository+":result"
	e, err := choose(ctx, dir, base, result)
	if err != nil {
		return source.Image{}, err
	}
	report.Step("Running the spec's merge with %s", e.program)
	if err := writeContext(dir, base, s); err != nil {
		return source.Image{}, err
	}
	// The lines run as root, whoever the workload runs as.
	user := image.Config.User
	image.Config.User = ""
	if err := image.SaveForDocker(ctx, filepath.Join(dir, baseArchive), base); err != nil {
		return source.Image{}, err
	}

	defer e.clear(ctx)
	build := slices.Concat(e.build, []string{"--file", dockerfile, "--tag", result})
	for _, arg := range s.BuildArgs {
		build = append(build, "--build-arg="+arg)
	}
	for _, step := range [][]string{e.load, append(build, contextDir), e.save} {
		if err := e.run(ctx, dir, report.Log(), step); err != nil {
			return source.Image{}, fmt.Errorf("the spec's build and merge: %w", err)
		}
	}
	if err := os.Remove(filepath.Join(dir, baseArchive)); err != nil {
		return source.Image{}, err
	}
	merged, err := source.OpenDockerArchive(filepath.Join(dir, resultArchive))
	merged.Config.User = cmp.Or(merged.Config.User, user)
	return merged, err
}

func writeContext(dir, base string, s spec.Spec) error {
	if err := os.MkdirAll(filepath.Join(dir, contextDir), 0o755); err != nil {
		return err
	}
	for _, f := range s.Files {
		if err := writeFile(filepath.Join(dir, contextDir, f.Name), f); err != nil {
			return fmt.Errorf("the spec's file %q: %w", f.Name, err)
		}
	}
	return os.WriteFile(filepath.Join(dir, dockerfile), []byte(s.Build+"\nFROM "+base+"\n"+s.Merge+"\n"), 0o600)
}

func writeFile(path string, f spec.File) error {
	content, err := f.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	out, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, content)
	return errors.Join(err, out.Chmod(f.Mode), out.Close())
}
