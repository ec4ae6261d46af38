package repository

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/crypto/argon2"

	"github.com/bellows-vm/bellows/internal/snapstore"
)

const (
	keyObject = "key"
	keySize   = 32
	// sealOverhead is GCM's nonce and tag.
	sealOverhead = 12 + 16
)

// keyFormat versions the layout of a repository, and its encryption.
var keyFormat = snapstore.Format{Name: "bellows repository", Version: 1}

// keyRecord is the content of keyObject.
type keyRecord struct {
	Salt    string `json:"salt"`
	Wrapped []byte `json:"wrapped"`
}

// masterKey is random. Every other key is derived from it.
type masterKey []byte

func (k masterKey) derive(purpose, name string) []byte {
	mac := hmac.New(sha256.New, k)
	mac.Write([]byte(purpose + "\x00" + name))
	return mac.Sum(nil)
}

func newAEAD(key []byte) cipher.AEAD {
	// Neither fails with a key of keySize.
	block, _ := aes.NewCipher(key)
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// These fail only for invalid options. Each works on one object at a time, which bounds their memory and CPU.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
		return d
	})
)

// seal compresses and encrypts an object. Its encryption key depends on where it is stored, so no other object can
// take its place.
func (k masterKey) seal(key string, plain []byte) []byte {
	packed := encoder().EncodeAll(plain, make([]byte, 0, encoder().MaxEncodedSize(len(plain))+sealOverhead))
	return newAEAD(k.derive("object", key)).Seal(packed[:0], nil, packed, nil)
}

// unseal overwrites its input.
func (k masterKey) unseal(key string, sealed []byte) ([]byte, error) {
	plain, err := newAEAD(k.derive("object", key)).Open(sealed[:0], nil, sealed, nil)
	if err == nil {
		plain, err = decoder().DecodeAll(plain, nil)
	}
	if err != nil {
		return nil, snapstore.Corrupt(fmt.Sprintf("object %s was changed, truncated or replaced", key))
	}
	return plain, nil
}

// stretching keeps a process with many repositories to the memory of one Argon2.
var stretching sync.Mutex

func stretch(password, salt string) cipher.AEAD {
	const passes, memoryKiB = 3, 32 << 10
	stretching.Lock()
	defer stretching.Unlock()
	return newAEAD(argon2.IDKey([]byte(password), []byte(salt), passes, memoryKiB, 1, keySize))
}

// unlock reads the key each time, because a repository can be deleted and made again while a Store lasts.
func (s *store) unlock(ctx context.Context) (*repo, error) {
	data, err := s.backend.get(ctx, keyObject)
	if errors.Is(err, fs.ErrNotExist) {
		data, err = s.missingKey(ctx)
	}
	if err != nil {
		return nil, err
	}
	var stored keyRecord
	// This is no proof against any one snapshot, so it does not wrap a Corrupt.
	if err := keyFormat.Decode(data, &stored); err != nil {
		return nil, errors.New("cannot read the key of repository " + s.url + ": " + err.Error())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wrapper == nil || s.salt != stored.Salt {
		s.salt, s.wrapper = stored.Salt, stretch(s.password, stored.Salt)
	}
	key, err := s.wrapper.Open(nil, nil, stored.Wrapped, nil)
	if err != nil {
		return nil, fmt.Errorf("%w of repository %s", ErrWrongPassword, s.url)
	}
	return &repo{s.backend, key}, nil
}

// missingKey tells a repository that does not exist from one that has just been made, and from one that has lost its
// key or holds files of another program, which reclaiming could delete.
func (s *store) missingKey(ctx context.Context) ([]byte, error) {
	for _, dir := range []string{recordsDir, indexesDir, leasesDir} {
		if objects, err := s.backend.list(ctx, dir); err != nil {
			return nil, err
		} else if len(objects) == 0 {
			continue
		}
		data, err := s.backend.get(ctx, keyObject)
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%s has objects in %s but no %q: put it back, or use another repository", s.url, dir, keyObject)
		}
		return data, err
	}
	return nil, fmt.Errorf("%w at %s: the first backup creates one", ErrNoRepository, s.url)
}

func (s *store) unlockOrCreate(ctx context.Context) (*repo, error) {
	if r, err := s.unlock(ctx); !errors.Is(err, ErrNoRepository) {
		return r, err
	}
	key, salt := make([]byte, keySize), rand.Text()
	_, _ = rand.Read(key) // It never fails.
	data, err := keyFormat.Encode(keyRecord{salt, stretch(s.password, salt).Seal(nil, nil, key, nil)})
	if err == nil {
		err = s.backend.putNew(ctx, keyObject, data)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return s.unlock(ctx)
}
