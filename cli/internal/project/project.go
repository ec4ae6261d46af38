// Package project reads the files that describe the VMs of one host, and warns of what that host ignores in them.
package project

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/bellows-vm/bellows/cli/internal/compose"
	"github.com/bellows-vm/bellows/cli/internal/format"
	"github.com/bellows-vm/bellows/internal/manifest"
)

// UsageError is a combination of files and options that makes no sense.
type UsageError struct{ error }

// Read reads one manifest, or Compose files of which the later override the first.
func Read(ctx context.Context, files []compose.File, o compose.Options, notes format.Notes) (*manifest.Project, error) {
	if len(files) == 0 {
		return nil, UsageError{errors.New("there is no file to read")}
	}
	if !slices.ContainsFunc(files, func(f compose.File) bool { return !compose.Is(f.Data) }) {
		return readCompose(ctx, files, o, notes)
	}
	if len(files) > 1 {
		return nil, UsageError{errors.New("several files must all be Compose files: put a manifest's objects in one file")}
	}
	path := files[0].Path
	file, err := ReadManifest(files[0], notes)
	if err != nil {
		return nil, err
	}
	if len(o.Profiles)+len(o.EnvFiles) > 0 {
		return nil, UsageError{fmt.Errorf("--profile and --env-file are for a Compose file, and %s is a manifest", path)}
	}
	if err := CheckHasVMs(path, file, notes); err != nil {
		return nil, err
	}
	project := &manifest.Project{File: *file, Name: o.Name}
	if o.Name == "" && path != "-" {
		project.Name, err = filepath.Abs(path)
	}
	return project, err
}

// CheckPrunable fails for a project whose VMs cannot be told from others.
func CheckPrunable(p *manifest.Project) error {
	if p.Name == "" {
		return UsageError{errors.New("--prune needs --project-name for a manifest on standard input")}
	}
	return nil
}

func readCompose(
	ctx context.Context, files []compose.File, o compose.Options, notes format.Notes,
) (*manifest.Project, error) {
	project, err := compose.Load(ctx, files, o)
	if err != nil {
		return nil, format.Problems(InputName(files[0].Path)+" is not valid", err)
	}
	notes.Warn(project.Warnings...)
	if len(project.VMs) == 0 {
		return nil, fmt.Errorf("%s has no service to run", InputName(files[0].Path))
	}
	return project, nil
}

// ReadManifest reads a file that must not be a Compose file.
func ReadManifest(f compose.File, notes format.Notes) (*manifest.File, error) {
	file, err := manifest.Read(bytes.NewReader(f.Data))
	if err != nil && compose.Is(f.Data) {
		return nil, fmt.Errorf("%s is a Compose file: use bellows apply -f %s", InputName(f.Path), f.Path)
	} else if err != nil {
		return nil, format.Problems(InputName(f.Path)+" is not valid", err)
	}
	notes.Warn(file.Warnings...)
	return file, nil
}

// InputName returns what a message calls a path.
func InputName(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}
