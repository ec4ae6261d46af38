package snapstore

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/bellows-vm/bellows/internal/atomicfile"
)

const keySize = 32

// Key encrypts one stream. What is stored of it is useless without the host key.
type Key struct {
	// Wrapped is the key, encrypted with the host key in HostKeyFile. Both are empty if the key is not persistent.
	Wrapped     []byte `json:"wrapped,omitempty"`
	HostKeyFile string `json:"hostKeyFile,omitempty"`

	secret []byte
}

// NewKey returns a key that is in this process's memory and nowhere else.
func NewKey() *Key { return &Key{secret: random(keySize)} }

// NewPersistentKey returns a key that a later runner can Unwrap. It creates the host key if there is none.
func NewPersistentKey(hostKeyFile string) (*Key, error) {
	wrapper, err := readHostKey(hostKeyFile)
	if errors.Is(err, fs.ErrNotExist) {
		err = createHostKey(hostKeyFile)
		if err == nil {
			wrapper, err = readHostKey(hostKeyFile)
		}
	}
	if err != nil {
		return nil,
			fmt.Errorf("cannot read or create the key that encrypts its memory (BELLOWS_SLEEP_KEY names the file): %w", err)
	}
	k := NewKey()
	k.Wrapped, k.HostKeyFile = wrapper.Seal(nil, nil, k.secret, nil), hostKeyFile
	return k, nil
}

// Unwrap makes a key from a record usable. It looks for the host key in HostKeyFile, and then in otherFile. A missing
// host key can be restored, so that error is not a Corrupt.
func (k *Key) Unwrap(otherFile string) error {
	switch {
	case k == nil || k.secret != nil:
		return nil
	case k.Wrapped == nil:
		return Corrupt("the key to its memory was lost when the runner that saved it exited")
	}
	err := k.unwrapWith(k.HostKeyFile)
	if err != nil && k.unwrapWith(otherFile) != nil {
		return fmt.Errorf("put back the key that its memory was encrypted with: %w", err)
	}
	return nil
}

func (k *Key) unwrapWith(hostKeyFile string) error {
	wrapper, err := readHostKey(hostKeyFile)
	if err != nil {
		return err
	}
	k.secret, err = wrapper.Open(nil, nil, k.Wrapped, nil)
	if err != nil {
		return fmt.Errorf("%s holds a different key", hostKeyFile)
	}
	return nil
}

func readHostKey(file string) (cipher.AEAD, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	if len(content) < keySize {
		return nil, fmt.Errorf("%s has %d bytes, and a key needs at least %d", file, len(content), keySize)
	}
	key, err := hkdf.Key(sha256.New, content, nil, "bellows sleep key", keySize)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// createHostKey never replaces a key, which another VM may just have created and used.
func createHostKey(file string) error {
	dir, temp := filepath.Dir(file), file+"."+rand.Text()
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = atomicfile.Write(temp, random(keySize), 0o600)
	}
	if err != nil {
		return err
	}
	defer os.Remove(temp)
	err = os.Link(temp, file)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return atomicfile.SyncDir(dir)
}

func random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data) // It never fails.
	return data
}
