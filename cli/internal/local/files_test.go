package local

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/internal/datadir"
	"github.com/bellows-vm/bellows/internal/manifest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// filesFixture is a stored VM that has no files yet.
type filesFixture struct {
	*testing.T
	Host
	dir store.VMDir
	vm  *v1.VirtualMachine
}

func newFilesFixture(t *testing.T, guest, disks string) filesFixture {
	f := filesFixture{T: t, Host: Host{Home: t.TempDir()}}
	f.vm = f.manifest(fmt.Sprintf(`{apiVersion: vm.neon.tech/v1, kind: VirtualMachine, metadata: {name: vm},
  spec: {guest: {rootDisk: {image: i}, %s}, disks: [%s]}}`, guest, disks)).VMs[0]
	f.vm.UID, f.dir = uuid.NewUUID(), store.VMDir(filepath.Join(f.Home, "vms", "vm"))
	f.check(os.MkdirAll(string(f.dir), 0o700))
	f.check(f.dir.Save(store.Record{VM: f.vm}))
	t.Cleanup(func() { f.check(f.dir.Remove()) })
	return f
}

func (f filesFixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f filesFixture) want(got any, want string) {
	f.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		f.Errorf("got %v, want %s", got, want)
	}
}

func (f filesFixture) manifest(text string) *manifest.File {
	m, err := manifest.Read(strings.NewReader(text))
	f.check(err)
	return m
}

func (f filesFixture) onHost(key, value string) {
	_, err := f.CreateSecret("s", map[string][]byte{key: []byte(value)}, true)
	f.check(err)
}

func (f filesFixture) inFile(data string) *manifest.File {
	return f.manifest("{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {" + data + "}}")
}

// supply returns what has changed.
func (f filesFixture) supply(m *manifest.File) (changed string, undo func() error) {
	f.Helper()
	p, err := f.PlanFiles(f.vm, m)
	f.check(err)
	dir, err := f.find(f.vm.Name)
	f.check(err)
	undo, err = p.write(dir)
	f.check(err)
	return fmt.Sprint(len(p.Disks), p.Variables), undo
}

// boot returns the variables that the VM would start with.
func (f filesFixture) boot() string {
	f.Helper()
	f.check(f.refreshFiles(f.dir, f.vm))
	kept, err := f.dir.ReadCopies(f.vm)
	f.check(err)
	variables, err := copies(kept).variables(f.vm)
	f.check(err)
	return fmt.Sprint(variables)
}

const fromKey, secretDisk = "{secretKeyRef: {name: s, key: k}}", "{name: d, mountPath: /d, secret: {secretName: s}}"

func TestPrecedenceOfVariables(t *testing.T) {
	f := newFilesFixture(t, `envFrom: [{secretRef: {name: s}}, {prefix: P, secretRef: {name: s}},
    {configMapRef: {name: absent, optional: true}}],
  env: [{name: a, value: plain}, {name: b, value: early}, {name: b, valueFrom: `+fromKey+`},
    {name: c, valueFrom: `+fromKey+`}, {name: c, value: late},
    {name: Pa, valueFrom: {secretKeyRef: {name: s, key: absent, optional: true}}},
    {name: ns, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]`, "")
	f.supply(f.inFile("a: A, k: K, Pk: first"))
	f.want(f.boot(), "[PPk:PPk=first Pa:Pa=A Pk:Pk=K a:a=plain b:b=K c:c=late k:k=K ns:ns=default]")
}

func TestTheFileComesBeforeTheHostsSecret(t *testing.T) {
	f := newFilesFixture(t, "env: [{name: A, valueFrom: "+fromKey+"}]", secretDisk)
	f.want(f.refreshFiles(f.dir, f.vm), "disk d needs Secret/s")
	f.onHost("k", "host1")
	f.want(f.boot(), "A=host1")
	f.onHost("other", "x")
	f.want(f.refreshFiles(f.dir, f.vm), `spec.guest.env[0].valueFrom: Secret/s has no key "k"`)
	f.onHost("k", "host2")
	f.want(f.boot(), "A=host2")
	keptBy, err := f.RemoveSecret("s")
	f.want(fmt.Sprint(keptBy, err, f.boot()), "[vm] <nil>map[A:A=host2]")

	f.onHost("k", "host3")
	changed, _ := f.supply(f.inFile("k: file"))
	f.want(changed+f.boot(), "1 [A]map[A:A=file]")
	changed, _ = f.supply(f.inFile("k: file"))
	f.want(changed, "0 []")
	changed, undo := f.supply(&manifest.File{VMs: []*v1.VirtualMachine{f.vm}})
	f.want(changed+f.boot(), "1 [A]map[A:A=host3]")
	f.check(undo())
	f.want(f.boot(), "A=file")

	f.check(filepath.WalkDir(f.Home, func(path string, d fs.DirEntry, _ error) error {
		info, err := d.Info()
		if mode := info.Mode(); path != f.Home && d.Type() != fs.ModeSymlink && mode != 0o600 && mode != fs.ModeDir|0o700 {
			t.Errorf("%s has the mode %s", path, mode)
		}
		return err
	}))
	c, err := f.dir.ReadCopy(f.vm.Spec.Disks[0])
	f.want(fmt.Sprint(c.Files[0].Mode, len(c.Files), err), "-rw-r--r-- 1 <nil>")
}

func TestSecretsOfTheFirstRelease(t *testing.T) {
	for _, disk := range []string{secretDisk, strings.Replace(secretDisk, "s}", "s, optional: true}", 1)} {
		f := newFilesFixture(t, "", disk)
		f.check(os.WriteFile(filepath.Join(string(f.dir), "secret-d"), nil, 0o600))
		f.want(f.refreshFiles(f.dir, f.vm), `VM "vm" lacks Secret/s`)

		memory := "/dev/shm/bellows-secrets-" + string(f.vm.UID)
		content := func(dir string) string {
			files, err := datadir.Read(dir)
			f.check(err)
			return fmt.Sprintf("%s %s", files[0].Mode, files[0].Data)
		}
		f.check(os.MkdirAll(memory+"/d", 0o700))
		f.check(datadir.Write(memory+"/d", []guestapi.File{{Path: "k", Mode: 0o640, Data: []byte("old")}}, nil))
		_, err := f.find("vm")
		f.check(err)
		f.want(content(f.dir.Files("d")), "-rw-r----- old")
		// A supervisor of that release reads only the memory.
		f.supply(f.inFile("k: new"))
		f.want(content(memory+"/d"), "new")
		f.boot()
		_, err = os.Stat(memory)
		f.want(fmt.Sprint(content(f.dir.Files("d")), err), "newstat "+memory+": no such file")
	}
}
