// Command deps installs the system packages that a make target needs and the host lacks.
// It uses only the standard library, so it runs before any module is downloaded.
//
//	go run ./tools/deps run|demo|test|kernel|cluster...
package main

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

func main() {
	if err := Ensure(System{}, os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "deps:", err)
		os.Exit(1)
	}
}

// System is the Host that this program runs on.
type System struct{}

// HasProgram also looks in the sbin directories, which Debian leaves out of a user's PATH.
func (System) HasProgram(name string) bool {
	return slices.ContainsFunc([]string{name, "/usr/sbin/" + name, "/sbin/" + name}, func(path string) bool {
		_, err := exec.LookPath(path)
		return err == nil
	})
}

// HasStaticProgram tells whether the program is there and needs no shared libraries.
func (System) HasStaticProgram(name string) bool {
	path, err := exec.LookPath(name)
	if err != nil {
		return false
	}
	f, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	return f.Section(".interp") == nil
}

// HasFile tells whether any file matches the pattern.
func (System) HasFile(pattern string) bool {
	matches, err := filepath.Glob(pattern)
	return err == nil && len(matches) > 0
}

// HasApt tells whether the host is Debian or derives from it.
func (s System) HasApt() bool { return s.HasFile("/etc/debian_version") && s.HasProgram("apt-get") }

// IsRoot tells whether packages can be installed without sudo.
func (System) IsRoot() bool { return os.Geteuid() == 0 }

// Run shows a command and runs it on the user's terminal.
func (System) Run(argv []string) error {
	fmt.Fprintln(os.Stderr, strings.Join(argv, " "))
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stderr, os.Stderr
	return cmd.Run()
}
