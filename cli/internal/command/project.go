package command

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/compose"
	"github.com/bellows-vm/bellows/internal/manifest"
)

// projectFlags say which manifest or Compose files to read, and how.
type projectFlags struct {
	paths []string
	compose.Options
}

func (f *projectFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.paths, "filename", "f", nil,
		"a manifest or a Compose file, or - for standard input; further Compose files override the first")
	_ = cmd.MarkFlagRequired("filename")
	flags.StringVarP(&f.Name, "project-name", "p", "",
		"the project's name (default: as Compose chooses it, or a manifest's path)")
	flags.StringArrayVar(&f.Profiles, "profile", nil, "also apply the Compose services that have this profile")
	flags.StringArrayVar(&f.EnvFiles, "env-file", nil, "read a Compose file's variables from this file instead of .env")
}

func (f *projectFlags) read(cmd *cobra.Command) (*manifest.Project, error) {
	var files []compose.File
	for _, path := range f.paths {
		data, err := readInput(cmd, path)
		if err != nil {
			return nil, err
		}
		files = append(files, compose.File{Path: path, Data: data})
	}
	first := files[0]
	if !slices.ContainsFunc(files, func(f compose.File) bool { return !compose.Is(f.Data) }) {
		return readCompose(cmd, files, f.Options)
	}
	if len(files) > 1 {
		return nil, usageError("several files must all be Compose files: put a manifest's objects in one file")
	}
	file, err := parseManifest(cmd, first.Path, first.Data)
	if err != nil {
		return nil, err
	}
	if len(f.Profiles)+len(f.EnvFiles) > 0 {
		return nil, usageError("--profile and --env-file are for a Compose file, and %s is a manifest", first.Path)
	}
	if err := checkHasVMs(cmd, first.Path, file); err != nil {
		return nil, err
	}
	project := &manifest.Project{File: *file, Name: f.Name}
	if f.Name == "" && first.Path != "-" {
		project.Name, err = filepath.Abs(first.Path)
	}
	return project, err
}

func readCompose(cmd *cobra.Command, files []compose.File, o compose.Options) (*manifest.Project, error) {
	project, err := compose.Load(cmd.Context(), files, o)
	if err != nil {
		return nil, listProblems(inputName(files[0].Path)+" is not valid", err)
	}
	warn(cmd, project.Warnings...)
	if len(project.VMs) == 0 {
		return nil, fmt.Errorf("%s has no service to run", inputName(files[0].Path))
	}
	return project, nil
}

func inputName(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

// readInput reads a file, or standard input for -.
func readInput(cmd *cobra.Command, path string) ([]byte, error) {
	in := cmd.InOrStdin()
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		in = f
	}
	data, err := io.ReadAll(io.LimitReader(in, int64(manifest.MaxSize)+1))
	if len(data) > int(manifest.MaxSize) {
		return nil, listProblems(inputName(path)+" is not valid",
			fmt.Errorf("a manifest may be at most %s", manifest.MaxSize))
	}
	return data, err
}

// readManifest reads a file, or standard input for -, and prints its warnings.
func readManifest(cmd *cobra.Command, path string) (*manifest.File, error) {
	data, err := readInput(cmd, path)
	if err != nil {
		return nil, err
	}
	return parseManifest(cmd, path, data)
}

func parseManifest(cmd *cobra.Command, path string, data []byte) (*manifest.File, error) {
	file, err := manifest.Read(bytes.NewReader(data))
	if err != nil && compose.Is(data) {
		return nil, fmt.Errorf("%s is a Compose file: use bellows apply -f %s", inputName(path), path)
	} else if err != nil {
		return nil, listProblems(inputName(path)+" is not valid", err)
	}
	warn(cmd, file.Warnings...)
	return file, nil
}
