package compose

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	maxCopiedFiles = 1000
	// onlyFile is the path of the file in a disk that has no other.
	onlyFile = "file"
)

// bind copies a file or a directory of the host, as a guest cannot share one.
func (s *service) bind(p place, source, at string, readOnly bool) {
	if !readOnly {
		p.refuse("a VM cannot write to %s on the host: use a named volume, or add :ro for a copy that apply keeps current",
			source)
		return
	}
	files, isDir, err := s.read(source)
	if err != nil {
		p.refuse("%w", err)
		return
	}
	s.mountFiles(at, files, isDir, false, nil)
}

// read returns the files in a directory of the host, or the one file at that path.
func (s *service) read(source string) (files []guestapi.File, isDir bool, err error) {
	root, remaining := cmp.Or(strings.TrimPrefix(path.Clean(source), "/"), "."), guestapi.MaxFiles
	err = fs.WalkDir(s.host, root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			isDir = true
			return err
		}
		info, err := fs.Stat(s.host, name)
		if err != nil {
			return err
		} else if !info.Mode().IsRegular() {
			return fmt.Errorf("/%s is not a regular file, so it cannot be copied into a VM", name)
		}
		remaining -= units.Bytes(info.Size())
		if remaining < 0 || len(files) == maxCopiedFiles {
			return fmt.Errorf("%s has more than %s or %d files: put it in the image, or on a volume with bellows cp",
				source, guestapi.MaxFiles, maxCopiedFiles)
		}
		file := guestapi.File{Path: onlyFile, Mode: info.Mode().Perm()}
		if isDir {
			file.Path = strings.TrimPrefix(name, root+"/")
		}
		file.Data, err = fs.ReadFile(s.host, name)
		files = append(files, file)
		return err
	})
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("cannot read /%s: %w", failed.Path, failed.Err)
	}
	return files, isDir, err
}

func (s *service) secretsAndConfigs() {
	for i, ref := range take(&s.Secrets) {
		s.fileObject(s.at("secrets").index(i), types.FileReferenceConfig(ref), "secrets", "/run/secrets",
			types.FileObjectConfig(s.project.Secrets[ref.Source]))
	}
	for i, ref := range take(&s.Configs) {
		s.fileObject(s.at("configs").index(i), types.FileReferenceConfig(ref), "configs", "/",
			types.FileObjectConfig(s.project.Configs[ref.Source]))
	}
}

// fileObject mounts a secret or a config. A relative target is in dir.
func (s *service) fileObject(
	p place, ref types.FileReferenceConfig, section, dir string, object types.FileObjectConfig,
) {
	key := take(&ref.Source)
	at, declared := cmp.Or(take(&ref.Target), key), place{section, s.problems}.at(key)
	if !path.IsAbs(at) {
		at = path.Join(dir, at)
	}
	files, isDir := []guestapi.File{{Path: onlyFile, Data: []byte(take(&object.Content))}}, false
	if source := take(&object.File); source != "" {
		var err error
		files, isDir, err = s.read(source)
		if err != nil {
			declared.refuse("%w", err)
		}
	}
	if name := take(&object.Environment); name != "" {
		if _, set := s.project.Environment[name]; !set {
			declared.refuse("the variable %s is not set", name)
		}
	}
	mode := fs.FileMode(*cmp.Or(take(&ref.Mode), new(types.FileMode(0o444))))
	for i := range files {
		files[i].Mode = mode
	}
	var owner *intstr.IntOrString
	if user, group := take(&ref.UID), take(&ref.GID); user != "" || group != "" {
		owner = new(intstr.FromString(cmp.Or(user, "0") + ":" + cmp.Or(group, "0")))
	}
	s.mountFiles(at, files, isDir, section == "secrets", owner)
	take(&object.Name)
	declared.refuseRest(object)
	p.refuseRest(ref)
}

// mountFiles adds a disk, and the ConfigMap or Secret that has its files.
func (s *service) mountFiles(at string, files []guestapi.File, isDir, secret bool, owner *intstr.IntOrString) {
	d := v1.Disk{Name: diskName("files", at), MountPath: at, Owner: owner}
	if !isDir {
		d.SubPath = onlyFile
	}
	meta, data := metav1.ObjectMeta{Name: s.vm.Name + "-" + d.Name}, map[string][]byte{}
	var items []corev1.KeyToPath
	for i, f := range files {
		// A key cannot hold a path.
		key := fmt.Sprint(i)
		data[key], items = f.Data, append(items, corev1.KeyToPath{Key: key, Path: f.Path, Mode: new(int32(f.Mode))})
	}
	if secret {
		d.Secret = &corev1.SecretVolumeSource{SecretName: meta.Name, Items: items}
		s.out.Secrets = append(s.out.Secrets, &corev1.Secret{ObjectMeta: meta, Data: data})
	} else {
		d.ConfigMap = &corev1.ConfigMapVolumeSource{Items: items}
		d.ConfigMap.Name = meta.Name
		s.out.ConfigMaps = append(s.out.ConfigMaps, &corev1.ConfigMap{ObjectMeta: meta, BinaryData: data})
	}
	s.mount(d, false)
}
