package backend

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// The annotations that order the starts of VMs on one host.
const (
	// DependsOnAnnotation lists the VMs that start first, such as "db,migrate".
	DependsOnAnnotation = "vm.neon.tech/depends-on"
	// DependsUntilAnnotation lists those that are waited for to be something other than ready, such as
	// "migrate=completed".
	DependsUntilAnnotation = "vm.neon.tech/depends-until"
)

// Dependency is a VM that must be in some state before another starts.
type Dependency struct {
	Name  string
	Until State
}

func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' || r == '\n' })
}

// Dependencies returns what a VM's annotations say, and with an error as much of that as it understood.
func Dependencies(vm *v1.VirtualMachine) (all []Dependency, err error) {
	for _, name := range splitList(vm.Annotations[DependsOnAnnotation]) {
		all = append(all, Dependency{name, Ready})
	}
	for _, pair := range splitList(vm.Annotations[DependsUntilAnnotation]) {
		name, state, _ := strings.Cut(pair, "=")
		i := slices.IndexFunc(all, func(d Dependency) bool { return d.Name == name })
		if i < 0 || !slices.Contains([]State{Ready, Running, Completed}, State(state)) {
			err = fmt.Errorf("VM %q: annotation %s: %q is not NAME=running, NAME=ready or NAME=completed, for a NAME in %s",
				vm.Name, DependsUntilAnnotation, pair, DependsOnAnnotation)
			continue
		}
		all[i].Until = State(state)
	}
	return all, err
}

// StartOrder returns VMs with each after those of them that it depends on, and otherwise in the given order. With an
// error, such as for a cycle, it still returns them all.
func StartOrder(vms []*v1.VirtualMachine) (ordered []*v1.VirtualMachine, err error) {
	var visit func(vm *v1.VirtualMachine, path []string)
	visit = func(vm *v1.VirtualMachine, path []string) {
		if slices.Contains(ordered, vm) {
			return
		}
		if i := slices.Index(path, vm.Name); i >= 0 {
			err = fmt.Errorf("the annotation %s makes a cycle: %s -> %s",
				DependsOnAnnotation, strings.Join(path[i:], " -> "), vm.Name)
			return
		}
		dependencies, invalid := Dependencies(vm)
		err = cmp.Or(err, invalid)
		for _, d := range dependencies {
			if i := slices.IndexFunc(vms, func(o *v1.VirtualMachine) bool { return o.Name == d.Name }); i >= 0 {
				visit(vms[i], append(path, vm.Name))
			}
		}
		ordered = append(ordered, vm)
	}
	for _, vm := range vms {
		visit(vm, nil)
	}
	return ordered, err
}
