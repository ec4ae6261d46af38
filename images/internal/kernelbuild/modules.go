package kernelbuild

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/ulikunitz/xz"
)

type module struct {
	name    string
	object  []byte
	depends []string
}

// readModules returns the wanted modules of an unpacked package that are not built in, with
// what they depend on, in an order in which they load.
func readModules(files fs.FS, release string, wanted []string) ([]module, error) {
	dir := path.Join("usr/lib/modules", release)
	if _, err := fs.Stat(files, dir); err != nil {
		dir = path.Join("lib/modules", release) // Debian 12
	}
	builtIn, err := readIndex(files, path.Join(dir, "modules.builtin"))
	if err != nil {
		return nil, err
	}
	loadable, err := readIndex(files, path.Join(dir, "modules.order"))
	if err != nil {
		return nil, err
	}
	return loadOrder(wanted, builtIn, func(name string) (module, error) {
		file, ok := loadable[name]
		if !ok {
			return module{}, errors.New("the kernel does not have it")
		}
		object, err := readXZ(files, path.Join(dir, file+".xz"))
		if err != nil {
			return module{}, err
		}
		depends, err := dependencies(object)
		return module{name: name, object: object, depends: depends}, err
	})
}

// loadOrder puts every module after its dependencies. The package has no modules.dep, which is generated at
// installation.
func loadOrder(wanted []string, builtIn map[string]string, read func(name string) (module, error)) ([]module, error) {
	var ordered []module
	seen := map[string]bool{}
	var visit func(names []string) error
	visit = func(names []string) error {
		for _, name := range names {
			if _, ok := builtIn[name]; ok || seen[name] {
				continue
			}
			seen[name] = true
			m, err := read(name)
			if err != nil {
				return fmt.Errorf("module %s: %w", name, err)
			}
			if err := visit(m.depends); err != nil {
				return err
			}
			ordered = append(ordered, m)
		}
		return nil
	}
	if err := visit(wanted); err != nil {
		return nil, err
	}
	return ordered, nil
}

// readIndex maps the names of modules to the paths that a list such as modules.order gives.
func readIndex(files fs.FS, name string) (map[string]string, error) {
	list, err := fs.ReadFile(files, name)
	if err != nil {
		return nil, err
	}
	index := map[string]string{}
	for file := range strings.FieldsSeq(string(list)) {
		index[canonical(strings.TrimSuffix(path.Base(file), ".ko"))] = file
	}
	return index, nil
}

func readXZ(files fs.FS, name string) ([]byte, error) {
	compressed, err := fs.ReadFile(files, name)
	if err != nil {
		return nil, err
	}
	r, err := xz.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

func dependencies(object []byte) ([]string, error) {
	f, err := elf.NewFile(bytes.NewReader(object))
	if err != nil {
		return nil, err
	}
	section := f.Section(".modinfo")
	if section == nil {
		return nil, errors.New("no .modinfo section")
	}
	modinfo, err := section.Data()
	return parseDepends(string(modinfo)), err
}

func parseDepends(modinfo string) []string {
	for field := range strings.SplitSeq(modinfo, "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok && list != "" {
			return strings.Split(canonical(list), ",")
		}
	}
	return nil
}

// canonical normalizes a module's name as the kernel does, which treats - and _ as the same.
func canonical(name string) string { return strings.ReplaceAll(name, "-", "_") }
