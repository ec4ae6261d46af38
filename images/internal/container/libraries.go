package container

import (
	"debug/elf"
	"fmt"
	"path"
	"slices"
)

// withLibraries returns the files, and each library that loading them would load.
func withLibraries(files []string, imports func(file string) ([]string, error)) ([]string, error) {
	all := slices.Clone(files)
	for i := 0; i < len(all); i++ {
		names, err := imports(all[i])
		if err != nil {
			return nil, fmt.Errorf("list the libraries of %s: %w", all[i], err)
		}
		for _, name := range names {
			if library := path.Join(libDir, name); !slices.Contains(all, library) {
				all = append(all, library)
			}
		}
	}
	return all, nil
}

func importedLibraries(file string) ([]string, error) {
	f, err := elf.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.ImportedLibraries()
}
