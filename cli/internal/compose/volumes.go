package compose

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/cli/internal/store"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

// volumeExtension is the x-bellows of a volume.
type volumeExtension struct {
	Size *resource.Quantity `json:"size"`
}

func (c *converter) declareVolumes(all place) {
	owners := map[string]string{}
	for key, volume := range sorted(c.project.Volumes) {
		p, name := all.at(key), validName(volume.Name)
		if take(&volume.Name) == c.project.Name+"_"+key {
			// With a hyphen, the volume test-db of shop would be the volume db of shop-test.
			name = c.out.Name + "." + validName(key)
		}
		if other, taken := owners[name]; taken {
			p.refuse("it would have the name %s, as %s does", name, other)
		}
		owners[name], c.volumes[key] = key, name
		if take(&volume.External) {
			c.out.ExternalVolumes = append(c.out.ExternalVolumes, name)
		}
		var x volumeExtension
		p.extension(take(&volume.Extensions), &x)
		if x.Size != nil {
			claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}
			claim.Kind, claim.Spec.Resources.Requests = "PersistentVolumeClaim", corev1.ResourceList{"storage": *x.Size}
			c.out.Claims = append(c.out.Claims, claim)
		}
		takeIf(&volume.Driver, "local")
		p.refuseRest(volume)
	}
}

func (s *service) disks() {
	for i, mount := range take(&s.Volumes) {
		p, at, readOnly := s.at("volumes").index(i), take(&mount.Target), take(&mount.ReadOnly)
		// This tunes only Docker on macOS.
		take(&mount.Consistency)
		switch kind, source := take(&mount.Type), take(&mount.Source); kind {
		case types.VolumeTypeVolume:
			rest := valueOf(take(&mount.Volume))
			s.volume(source, at, readOnly, take(&rest.NoCopy))
			p.at("volume").refuseRest(rest)
		case types.VolumeTypeTmpfs:
			rest := valueOf(take(&mount.Tmpfs))
			s.tmpfs(at, units.Bytes(take(&rest.Size)), readOnly)
			takeIf(&rest.Mode, 0o1777)
			p.at("tmpfs").refuseRest(rest)
		case types.VolumeTypeBind:
			rest := valueOf(take(&mount.Bind))
			// A copy needs no label, and its source must exist.
			_, _ = take(&rest.SELinux), take(&rest.CreateHostPath)
			s.bind(p, source, at, readOnly)
			p.at("bind").refuseRest(rest)
		default:
			p.refuse("the type %s is not supported", kind)
		}
		p.refuseRest(mount)
	}
	for i, text := range take(&s.Tmpfs) {
		at, option, _ := strings.Cut(text, ":")
		var size types.UnitBytes
		value, isSize := strings.CutPrefix(option, "size=")
		if option != "" && (!isSize || size.DecodeMapstructure(value) != nil) {
			s.at("tmpfs").index(i).refuse("%q is not supported: the only option is size", option)
		}
		s.tmpfs(at, units.Bytes(size), false)
	}
	if size := take(&s.ShmSize); size != 0 {
		s.tmpfs("/dev/shm", units.Bytes(size), false)
	}
	s.secretsAndConfigs()

	disks := s.vm.Spec.Disks
	// The order in the file means nothing, so changing it must not restart the VM.
	slices.SortStableFunc(disks, func(a, b v1.Disk) int { return cmp.Compare(a.MountPath, b.MountPath) })
	for i, d := range disks {
		// The guest would take such a volume for a VOLUME that the other disk makes needless, and not mount it.
		covers := func(o v1.Disk) bool { return store.Covers(o, d.MountPath) }
		if store.StartsFromImage(d) && slices.ContainsFunc(disks[:i], covers) {
			disks[i].Name = diskName("volume", d.MountPath)
		}
	}
}

// diskName depends only on the path, because a snapshot finds its volumes by the names of their disks.
func diskName(kind, at string) string { return kind + "-" + shortHash(path.Clean(at)) }

func (s *service) mount(d v1.Disk, readOnly bool) {
	if readOnly {
		d.ReadOnly = new(true)
	}
	s.vm.Spec.Disks = append(s.vm.Spec.Disks, d)
}

// volume mounts one of the project's volumes, or with no key an anonymous one, which is like an image's VOLUME.
func (s *service) volume(key, at string, readOnly, noCopy bool) {
	d := store.ImageVolumeDisk(s.vm.Name, at)
	if key != "" {
		d.Name, d.PersistentVolumeClaim.ClaimName = store.FromImagePrefix+shortHash(at), s.volumes[key]
	}
	if readOnly || noCopy {
		d.Name = diskName("volume", at)
	}
	s.mount(d, readOnly)
}

// tmpfs has Linux's default size, which is half of the memory.
func (s *service) tmpfs(at string, size units.Bytes, readOnly bool) {
	g := &s.vm.Spec.Guest
	size = cmp.Or(size, g.Memory(g.MemorySlots.Max)/2)
	s.mount(v1.Disk{Name: diskName("tmpfs", at), MountPath: at, Tmpfs: &v1.Tmpfs{Size: v1.Quantity(size)}}, readOnly)
}
