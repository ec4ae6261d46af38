package snapshot

import (
	"cmp"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"

	"github.com/minio/sio"

	"github.com/bellows-vm/bellows/internal/dirs"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// bufferSize is several of sio's packages, which it then decrypts with no further copy.
	bufferSize = 256 << 10

	errMemoryChanged = Corrupt("its memory does not match its checksum")
)

// castagnoli is computed by the CPU, many times faster than QEMU loads the same bytes.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// config is DARE 2.0: packages of 64 KiB, each authenticated with its place in the stream. It uses
// AES-256-GCM, or ChaCha20-Poly1305 on a CPU that has no AES.
func (k *Key) config() sio.Config {
	return sio.Config{MinVersion: sio.Version20, MaxVersion: sio.Version20, Key: k.secret}
}

type checksummer Checksum

func (s *checksummer) Write(data []byte) (int, error) {
	s.Size, s.CRC32C = s.Size+units.Bytes(len(data)), crc32.Update(s.CRC32C, castagnoli, data)
	return len(data), nil
}

// WriteMemory stores QEMU's stream durably, and returns the plaintext's checksum. A key must be used only once.
func (s Store) WriteMemory(stream io.Reader, key *Key) (Checksum, error) {
	f, err := os.OpenFile(s.path(runnerapi.SleepMemoryFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return Checksum{}, err
	}
	var sum checksummer
	_, err = sio.Encrypt(f, io.TeeReader(stream, &sum), key.config())
	return Checksum(sum), cmp.Or(err, f.Sync(), f.Close())
}

// Memory reads QEMU's stream. It ends with a Corrupt if that differs from what was written.
type Memory struct {
	file   *os.File
	stream io.Reader
	want   Checksum
	sum    checksummer
	err    error
}

// Open opens the memory of a record, first unwrapping its key if that was read from a file.
func (s Store) Open(r Record) (*Memory, error) {
	// The key records where the host key was, so this is only a second place to look.
	hostKey, _ := dirs.SleepKey()
	if err := r.Key.Unwrap(hostKey); err != nil {
		return nil, err
	}
	return s.OpenMemory(r.Key, r.VM.Suspended.Memory)
}

// CheckMemory reads all the memory of a record, and fails if it is damaged.
func (s Store) CheckMemory(r Record) error {
	memory, err := s.Open(r)
	if err != nil {
		return err
	}
	defer memory.Close()
	return memory.Check()
}

// OpenMemory takes a nil key for a snapshot of format 1, which is not encrypted.
func (s Store) OpenMemory(key *Key, want Checksum) (*Memory, error) {
	f, err := os.Open(s.path(runnerapi.SleepMemoryFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, Corrupt("its memory file is missing")
	} else if err != nil {
		return nil, err
	}
	m := &Memory{file: f, stream: f, want: want}
	if key != nil {
		m.stream, err = sio.DecryptReader(f, key.config())
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return m, nil
}

func (m *Memory) Read(data []byte) (n int, err error) {
	if m.err != nil {
		return 0, m.err
	}
	n, m.err = m.stream.Read(data)
	_, _ = m.sum.Write(data[:n])
	_, tampered := errors.AsType[sio.Error](m.err)
	if tampered || errors.Is(m.err, io.EOF) && Checksum(m.sum) != m.want {
		m.err = errMemoryChanged
	}
	return n, m.err
}

// Check reads whatever is left, and fails unless the whole stream was intact.
func (m *Memory) Check() error {
	for buf := make([]byte, bufferSize); m.err == nil; {
		_, _ = m.Read(buf)
	}
	if errors.Is(m.err, io.EOF) {
		return nil
	}
	return m.err
}

// Close closes the file.
func (m *Memory) Close() { m.file.Close() }
