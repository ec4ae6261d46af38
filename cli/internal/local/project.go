package local

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/internal/manifest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// DiskSource names a disk's ConfigMap or Secret as Kind/name, and says whether it may be missing.
func DiskSource(d v1.Disk) (name string, optional bool) {
	switch {
	case d.ConfigMap != nil:
		return "ConfigMap/" + d.ConfigMap.Name, *cmp.Or(d.ConfigMap.Optional, new(false))
	case d.Secret != nil:
		return "Secret/" + d.Secret.SecretName, *cmp.Or(d.Secret.Optional, new(false))
	default:
		return "", false
	}
}

// DiskFiles returns a disk's files, and whether the manifest has its source.
func DiskFiles(d v1.Disk, m *manifest.File) (files []guestapi.File, found bool, err error) {
	data := map[string][]byte{}
	addText := func(texts map[string]string) {
		for key, text := range texts {
			data[key] = []byte(text)
		}
	}
	var items []corev1.KeyToPath
	var mode *int32
	for _, c := range m.ConfigMaps {
		if d.ConfigMap != nil && c.Name == d.ConfigMap.Name {
			found, items, mode = true, d.ConfigMap.Items, d.ConfigMap.DefaultMode
			maps.Copy(data, c.BinaryData)
			addText(c.Data)
		}
	}
	for _, s := range m.Secrets {
		if d.Secret != nil && s.Name == d.Secret.SecretName {
			found, items, mode = true, d.Secret.Items, d.Secret.DefaultMode
			maps.Copy(data, s.Data)
			addText(s.StringData)
		}
	}
	if len(items) == 0 {
		for _, key := range slices.Sorted(maps.Keys(data)) {
			items = append(items, corev1.KeyToPath{Key: key, Path: key})
		}
	}
	for _, item := range items {
		content, has := data[item.Key]
		if source, optional := DiskSource(d); !has && !optional {
			return nil, true, fmt.Errorf("disk %s: %s has no key %q", d.Name, source, item.Key)
		} else if has {
			files = append(files, guestapi.File{
				Path: path.Clean(item.Path), Mode: fs.FileMode(*cmp.Or(item.Mode, mode, new(int32(0o644)))), Data: content,
			})
		}
	}
	return files, found, nil
}

// UnusedSources names, as DiskSource does, the ConfigMaps and Secrets of a manifest that none of its VMs refers to.
func UnusedSources(m *manifest.File) (names []string) {
	for _, c := range m.ConfigMaps {
		names = append(names, "ConfigMap/"+c.Name)
	}
	for _, s := range m.Secrets {
		names = append(names, "Secret/"+s.Name)
	}
	used := map[string]bool{}
	for _, vm := range m.VMs {
		for _, d := range vm.Spec.Disks {
			source, _ := DiskSource(d)
			used[source] = true
		}
		for _, s := range vm.Spec.ImagePullSecrets {
			used["Secret/"+s.Name] = true
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return used[name] })
}
