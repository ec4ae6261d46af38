package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Host is the machine that needs the packages.
type Host interface {
	HasProgram(name string) bool
	HasStaticProgram(name string) bool
	HasFile(pattern string) bool
	HasApt() bool
	IsRoot() bool
	// Run shows a command and runs it on the user's terminal.
	Run(argv []string) error
}

// Ensure installs what the host lacks of the named groups, or says what to install.
func Ensure(h Host, names []string) error {
	packages, err := missing(h, names)
	if err != nil || len(packages) == 0 {
		return err
	}
	list := strings.Join(packages, " ")
	if !h.HasApt() {
		// With no apt, pgbench itself is needed and not only its library.
		return fmt.Errorf("this host is not Debian: install its equivalents of %s",
			strings.Replace(list, "libpq5", "pgbench", 1))
	}
	aptGet := []string{"env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"}
	var sudo []string
	if !h.IsRoot() {
		if !h.HasProgram("sudo") {
			return fmt.Errorf("packages are missing and there is no sudo: as root, run: apt-get install %s", list)
		}
		sudo = []string{"sudo"}
	}
	// One broken source fails the update. If that matters, the installation fails too.
	_ = h.Run(slices.Concat(sudo, aptGet, []string{"update"}))
	if err := h.Run(slices.Concat(sudo, aptGet, []string{"install", "--yes", "--no-install-recommends"},
		packages)); err != nil {
		return fmt.Errorf("install %s: %w", list, err)
	}
	for _, pkg := range packages {
		for _, argv := range disable(h, services[pkg]) {
			if err := h.Run(slices.Concat(sudo, argv)); err != nil {
				return fmt.Errorf("turn off the service that came with %s: %w", pkg, err)
			}
		}
	}
	return nil
}

// disable returns the commands that stop a service, now and after a reboot.
func disable(h Host, service string) [][]string {
	switch {
	case service == "":
		return nil
	case h.HasFile("/run/systemd/system"):
		return [][]string{{"systemctl", "disable", "--now", service}}
	case h.HasFile("/etc/init.d/" + service):
		return [][]string{{"invoke-rc.d", service, "stop"}, {"update-rc.d", service, "disable"}}
	default:
		return nil
	}
}

// missing returns the packages of the named groups that the host lacks, in order of name.
func missing(h Host, names []string) ([]string, error) {
	choices := strings.Join(slices.Sorted(maps.Keys(groups)), ", ")
	if len(names) == 0 {
		return nil, fmt.Errorf("name one or more groups: %s", choices)
	}
	var packages []string
	for _, name := range names {
		needs, ok := groups[name]
		if !ok {
			return nil, fmt.Errorf("no group %q: choose from %s", name, choices)
		}
		for _, n := range needs {
			if !n.found(h) {
				packages = append(packages, n.pkg)
			}
		}
	}
	slices.Sort(packages)
	return slices.Compact(packages), nil
}
