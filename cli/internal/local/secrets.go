package local

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/bellows-vm/bellows/cli/internal/store"
)

// Secret describes one of the host's Secrets, without its values.
type Secret struct {
	Name    string    `json:"name"`
	Keys    []string  `json:"keys"`
	Updated time.Time `json:"updated"`
	// VMs are those that take its values at their next start.
	VMs []string `json:"vms"`
}

// CheckSecretKey applies Kubernetes' rule. Its error does not quote the key, which may be a misplaced value.
func CheckSecretKey(key string) error {
	if len(validation.IsConfigMapKey(key)) > 0 {
		return errors.New("a key is up to 253 letters, digits, '-', '_' and '.', and does not start with '..'")
	}
	return nil
}

// CreateSecret stores a Secret of the host. With replace, any Secret of that name loses all its keys.
func (h Host) CreateSecret(name string, data map[string][]byte, replace bool) (Secret, error) {
	secret, err := store.NamedSecret(h.Home, name)
	if err != nil {
		return Secret{}, err
	}
	size := 0
	for key, value := range data {
		size += len(value)
		if err := CheckSecretKey(key); err != nil {
			return Secret{}, err
		}
	}
	if size > corev1.MaxSecretSize {
		return Secret{}, fmt.Errorf("the values of Secret %q hold more than the limit of 1Mi", name)
	}
	if err := secret.Write(data, replace); errors.Is(err, fs.ErrExist) {
		return Secret{}, fmt.Errorf("a Secret named %q exists: add --replace to replace it", name)
	} else if err != nil {
		return Secret{}, err
	}
	return describeSecret(secret, h.followers())
}

// ListSecrets returns the Secrets that it can read, in the order of their names, and an error for any others.
func (h Host) ListSecrets() ([]Secret, error) {
	stored, failed := store.ListSecrets(h.Home)
	all, followers := []Secret{}, h.followers()
	for _, s := range stored {
		if secret, err := describeSecret(s, followers); err == nil {
			all = append(all, secret)
		} else if !errors.Is(err, fs.ErrNotExist) {
			failed = errors.Join(failed, err)
		}
	}
	return all, failed
}

// RemoveSecret deletes a Secret of the host, and returns the VMs that keep a copy.
func (h Host) RemoveSecret(name string) (keptBy []string, err error) {
	secret, err := store.NamedSecret(h.Home, name)
	if err == nil {
		err = secret.Remove()
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no Secret named %q: bellows secret ls lists them", name)
	}
	return h.followers()[name], err
}

func describeSecret(s store.Secret, followers map[string][]string) (Secret, error) {
	data, updated, err := s.Read()
	keys := slices.AppendSeq([]string{}, maps.Keys(data))
	slices.Sort(keys)
	return Secret{Name: s.Name(), Keys: keys, Updated: updated, VMs: append([]string{}, followers[s.Name()]...)}, err
}

// followers returns, by a Secret's name, the VMs that take it from the host. It skips those that it cannot read.
func (h Host) followers() map[string][]string {
	bySecret := map[string][]string{}
	dirs, _ := store.ListVMs(h.Home)
	for _, dir := range dirs {
		record, err := dir.Load()
		if err != nil {
			continue
		}
		for _, d := range record.VM.FileDisks() {
			if c, _ := dir.ReadCopy(d); d.Secret != nil && c.FollowsHost {
				bySecret[d.Secret.SecretName] = slices.Compact(append(bySecret[d.Secret.SecretName], dir.Name()))
			}
		}
	}
	return bySecret
}
