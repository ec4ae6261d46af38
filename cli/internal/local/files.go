package local

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/internal/environment"
	"github.com/bellows-vm/bellows/internal/manifest"
	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// FilePlan is what a VM's disks and variables get from ConfigMaps and Secrets.
type FilePlan struct {
	// Disks are the disks of the spec whose files change. One with watch: true needs no boot for that.
	Disks []v1.Disk
	// Variables are the names of those that are added, removed or changed, also by a plain value. They need a boot.
	Variables []string

	vm *v1.VirtualMachine
	// before and after are by the name of the disk.
	before, after copies
}

// PlanFiles is for apply: it finds out whether vm, a valid VM with its next spec, gets other files or variables than
// the stored VM of its name, if any, has now. It changes nothing, and its errors and exported fields have no values.
//
// Each reference is satisfied by m, or else by the host's Secret, or else by the copy that the VM has. If m has no VM,
// as for a rollback, a copy that came from a manifest comes before the host's Secret. Plan before the spec is stored.
func (h Host) PlanFiles(vm *v1.VirtualMachine, m *manifest.File) (FilePlan, error) {
	p, missing, err := h.planFiles(vm, m)
	return p, cmp.Or(err, missing)
}

// planFiles returns a plan for the other references even if some are missing.
func (h Host) planFiles(vm *v1.VirtualMachine, m *manifest.File) (p FilePlan, missing, err error) {
	had, from := &v1.VirtualMachine{}, sources{manifest: m, home: h.Home}
	if dir, absent := h.find(vm.Name); absent == nil {
		record, err := dir.Load()
		if err := cmp.Or(err, dir.AdoptSecrets()); err != nil {
			return p, nil, err
		}
		had, from.lost = record.VM, dir.LostSecret
		p.before, err = dir.ReadCopies(had)
		if err != nil {
			return p, nil, err
		}
	}
	from.kept = p.before.usableBy(vm, had)
	p.vm = vm
	p.after, missing, err = from.resolve(vm)
	for _, d := range vm.Spec.Disks {
		was, existed := p.before[d.Name]
		if now, has := p.after[d.Name]; has && (!existed || !sameFiles(was.Files, now.Files)) {
			p.Disks = append(p.Disks, d)
		}
	}
	// The VM's UID is not the manifest's to change.
	next := *vm
	next.UID = had.UID
	was, _ := p.before.variables(had)
	now, _ := p.after.variables(&next)
	for _, name := range sets.List(sets.KeySet(was).Union(sets.KeySet(now))) {
		if was[name] != now[name] {
			p.Variables = append(p.Variables, name)
		}
	}
	return p, missing, err
}

// write carries out the plan, whether the VM runs or not. undo brings back the files that were replaced, also after a
// failure.
func (p FilePlan) write(dir store.VMDir) (undo func() error, err error) {
	var written []v1.Disk
	undo = func() (err error) {
		for _, d := range written {
			if was, existed := p.before[d.Name]; existed {
				err = errors.Join(err, dir.WriteCopy(p.vm, d, was))
			} else {
				err = errors.Join(err, dir.RemoveCopy(d))
			}
		}
		return err
	}
	for _, d := range p.vm.FileDisks() {
		was, existed := p.before[d.Name]
		now, has := p.after[d.Name]
		if !has || existed && was.FollowsHost == now.FollowsHost && sameFiles(was.Files, now.Files) {
			continue
		}
		now.Unread = was.Unread || existed && !isWatched(d) && !sameFiles(was.Files, now.Files)
		written = append(written, d)
		if err := dir.WriteCopy(p.vm, d, now); err != nil {
			source, _ := d.FileSource()
			return undo, fmt.Errorf("store the VM's copy of %s: %w", source, err)
		}
	}
	return undo, nil
}

func isWatched(d v1.Disk) bool { return d.Watch != nil && *d.Watch }

// refreshFiles gives a VM that has no supervisor the present values of the host's Secrets.
func (h Host) refreshFiles(dir store.VMDir, vm *v1.VirtualMachine) error {
	if err := dir.MoveSecrets(); err != nil {
		return err
	}
	p, err := h.PlanFiles(vm, &manifest.File{})
	if err == nil {
		_, err = p.write(dir)
	}
	return err
}

// copies are a VM's, by the name of their disk.
type copies map[string]store.Copy

// usableBy returns those copies of the VM had that vm refers to in the same way.
func (c copies) usableBy(vm, had *v1.VirtualMachine) copies {
	usable, wanted := copies{}, vm.FileDisks()
	for _, was := range had.FileDisks() {
		found, has := c[was.Name]
		if has && slices.ContainsFunc(wanted, func(d v1.Disk) bool {
			return d.Name == was.Name && reflect.DeepEqual(d.Secret, was.Secret) && reflect.DeepEqual(d.ConfigMap, was.ConfigMap)
		}) {
			usable[was.Name] = found
		}
	}
	return usable
}

func (c copies) files() snapstore.Files {
	files := snapstore.Files{}
	for name, one := range c {
		files[name] = one.Files
	}
	return files
}

// variables returns a VM's NAME=value pairs by name.
func (c copies) variables(vm *v1.VirtualMachine) (map[string]string, error) {
	g := &vm.Spec.Guest
	workload := guestapi.Workload{Command: g.Command, Args: g.Args, Env: vm.PlainEnv()}
	pairs, err := environment.Resolve(workload, translate.EnvSources(g), c.files())
	byName := map[string]string{}
	for _, pair := range pairs {
		name, _, _ := strings.Cut(pair, "=")
		byName[name] = pair
	}
	return byName, err
}

func sameFiles(a, b []guestapi.File) bool {
	byPath := func(a, b guestapi.File) int { return strings.Compare(a.Path, b.Path) }
	return slices.EqualFunc(slices.SortedFunc(slices.Values(a), byPath), slices.SortedFunc(slices.Values(b), byPath),
		func(a, b guestapi.File) bool {
			return a.Path == b.Path && a.Mode == b.Mode && slices.Equal(a.Data, b.Data)
		})
}
