package saved

import (
	"cmp"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"

	"github.com/minio/sio"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/migrate"
)

const (
	// bufferSize is several of sio's packages, which it then decrypts with no further copy.
	bufferSize = 256 << 10

	errMemoryChanged = Damage("its memory does not match its checksum")
)

// castagnoli is computed by the CPU, many times faster than QEMU loads the same bytes.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// config is DARE 2.0: packages of 64 KiB, each authenticated with its place in the stream. It uses
// AES-256-GCM, or ChaCha20-Poly1305 on a CPU that has no AES.
func (k *Key) config() sio.Config {
	return sio.Config{MinVersion: sio.Version20, MaxVersion: sio.Version20, Key: k.secret}
}

// summer is the checksum of what has been written to it.
type summer migrate.Checksum

func (s *summer) Write(data []byte) (int, error) {
	s.Size, s.CRC32C = s.Size+units.Bytes(len(data)), crc32.Update(s.CRC32C, castagnoli, data)
	return len(data), nil
}

// WriteMemory stores QEMU's stream durably, and returns its checksum from before encryption. A key
// is for one call.
func (s Store) WriteMemory(stream io.Reader, key *Key) (migrate.Checksum, error) {
	f, err := os.OpenFile(s.path(runnerapi.SleepMemoryFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return migrate.Checksum{}, err
	}
	var sum summer
	_, err = sio.Encrypt(f, io.TeeReader(stream, &sum), key.config())
	return migrate.Checksum(sum), cmp.Or(err, f.Sync(), f.Close())
}

// Memory reads QEMU's stream. It ends with a Damage unless that is the one that was written.
type Memory struct {
	file   *os.File
	stream io.Reader
	want   migrate.Checksum
	sum    summer
	err    error
}

// OpenMemory takes a nil key for a state of format 1, which is not encrypted.
func (s Store) OpenMemory(key *Key, want migrate.Checksum) (*Memory, error) {
	f, err := os.Open(s.path(runnerapi.SleepMemoryFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, Damage("the file of its memory is gone")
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
	_, forged := errors.AsType[sio.Error](m.err)
	if forged || errors.Is(m.err, io.EOF) && migrate.Checksum(m.sum) != m.want {
		m.err = errMemoryChanged
	}
	return n, m.err
}

// Check reads whatever is left, and fails unless all of the stream was as it was written.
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
