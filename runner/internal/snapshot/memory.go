package snapshot

import (
	"io"

	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// MemoryFile returns the path of QEMU's stream.
func (s Store) MemoryFile() string { return s.path(runnerapi.SleepMemoryFile) }

// WriteMemory stores QEMU's stream durably. A key must be used only once.
func (s Store) WriteMemory(stream io.Reader, key *snapstore.Key) (snapstore.Checksum, error) {
	return snapstore.WriteEncrypted(s.MemoryFile(), stream, key)
}

// Open opens the memory of a record.
func (s Store) Open(r Record) (*snapstore.Decrypter, error) {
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
func (s Store) OpenMemory(key *snapstore.Key, want snapstore.Checksum) (*snapstore.Decrypter, error) {
	return snapstore.OpenEncrypted(s.MemoryFile(), snapstore.MemoryPart, key, want)
}
