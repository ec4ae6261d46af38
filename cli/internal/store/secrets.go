package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/bellows-vm/bellows/internal/atomicfile"
)

const (
	secretFile = "secret.json"
	// privateFormatVersion is that of secretFile and repositoryFile.
	privateFormatVersion = 1
)

type secretRecord struct {
	FormatVersion int               `json:"formatVersion"`
	Updated       time.Time         `json:"updated"`
	Data          map[string][]byte `json:"data"`
}

// Secret is the directory secrets/NAME of one of the host's Secrets, which need not exist.
type Secret string

// NamedSecret returns the host's Secret of that name.
func NamedSecret(home, name string) (Secret, error) {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", fmt.Errorf("%q is not a valid name for a Secret: use lower-case letters, digits, '-' and '.'", name)
	}
	return Secret(filepath.Join(home, "secrets", name)), nil
}

// ListSecrets returns the host's Secrets, in the order of their names.
func ListSecrets(home string) (all []Secret, err error) {
	entries, err := os.ReadDir(filepath.Join(home, "secrets"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, e := range entries {
		if s, err := NamedSecret(home, e.Name()); err == nil {
			all = append(all, s)
		}
	}
	return all, nil
}

// Name returns the Secret's name.
func (s Secret) Name() string { return filepath.Base(string(s)) }

// Read returns the values by key, and when they were written. The error wraps fs.ErrNotExist if there is none.
func (s Secret) Read() (map[string][]byte, time.Time, error) {
	var r secretRecord
	err := readPrivate(filepath.Join(string(s), secretFile), &r, &r.FormatVersion)
	return r.Data, r.Updated, err
}

// Write stores the Secret. Without replace, the error wraps fs.ErrExist if there is one.
func (s Secret) Write(data map[string][]byte, replace bool) error {
	write := func(dir string) error {
		return writePrivate(filepath.Join(dir, secretFile),
			secretRecord{privateFormatVersion, time.Now().UTC().Truncate(time.Second), data})
	}
	err := createPrivateDir(string(s), write)
	if replace && errors.Is(err, fs.ErrExist) {
		return write(string(s))
	}
	return err
}

// Remove deletes the Secret. The error wraps fs.ErrNotExist if there is none.
func (s Secret) Remove() error {
	if err := removeDir(string(s)); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(string(s)))
}

// createPrivateDir makes a directory appear with all its content, durably. The error wraps fs.ErrExist if it is there.
func createPrivateDir(dir string, fill func(temp string) error) error {
	parent := filepath.Dir(dir)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	temp, err := os.MkdirTemp(parent, ".new-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(temp)
	if err := fill(temp); err != nil {
		return err
	}
	if err := os.Rename(temp, dir); err != nil {
		return err
	}
	return errors.Join(atomicfile.SyncDir(parent), atomicfile.SyncDir(filepath.Dir(parent)))
}

func writePrivate(path string, record any) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, data, 0o600)
}

// readPrivate drops the decoder's error, which may quote the content.
func readPrivate(path string, record any, version *int) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	switch err := json.Unmarshal(data, record); {
	case *version > privateFormatVersion:
		return fmt.Errorf("%s has format %d, and this release reads up to %d: upgrade Bellows",
			path, *version, privateFormatVersion)
	case err != nil || *version < 1:
		return fmt.Errorf("%s is damaged", path)
	default:
		return nil
	}
}
