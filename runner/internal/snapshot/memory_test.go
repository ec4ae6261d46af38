package snapshot

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readMemory(s Store, key *Key, want Checksum) ([]byte, error) {
	m, err := s.OpenMemory(key, want)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	data, _ := io.ReadAll(m)
	return data, m.Check()
}

func TestMemoryIsEncryptedAndMustBeWhatWasWritten(t *testing.T) {
	const secret, sioPackage = "hunter2 ", 64<<10 + 32
	s, key, content := Store(t.TempDir()), NewKey(), bytes.Repeat([]byte(secret), 30_000)
	sum, err := s.WriteMemory(bytes.NewReader(content), key)
	must(t, err)
	file := s.path(runnerapi.SleepMemoryFile)
	stored, err := os.ReadFile(file)
	must(t, err)
	if bytes.Contains(stored, []byte(secret)) {
		t.Error("the file has the secret")
	}
	got, err := readMemory(s, key, sum)
	if err != nil || !bytes.Equal(got, content) {
		t.Fatalf("read %d bytes back: %v", len(got), err)
	}
	_, err = readMemory(s, NewKey(), sum)
	if !IsCorrupt(err) {
		t.Errorf("another key: %v", err)
	}

	flipped := slices.Clone(stored)
	flipped[len(flipped)/2] ^= 1
	for name, changed := range map[string][]byte{
		"a flipped bit":        flipped,
		"a lost byte":          stored[:len(stored)-1],
		"a lost end":           stored[:2*sioPackage],
		"half a header":        stored[:2*sioPackage+3],
		"nothing":              nil,
		"one more byte":        append(slices.Clone(stored), 0),
		"packages in disorder": slices.Concat(stored[sioPackage:2*sioPackage], stored[:sioPackage], stored[2*sioPackage:]),
		"no encryption":        content,
	} {
		must(t, os.WriteFile(file, changed, 0o600))
		got, err := readMemory(s, key, sum)
		if !IsCorrupt(err) || !bytes.HasPrefix(content, got) {
			t.Errorf("%s: read %d bytes: %v", name, len(got), err)
		}
	}
}

func TestASnapshotOfEachFormatIsRead(t *testing.T) {
	for _, name := range []string{"format-1", "format-2"} {
		s := Store(filepath.Join("testdata", name))
		r, err := s.Read()
		must(t, err)
		must(t, r.Key.Unwrap(s.path("sleep.key")))
		got, err := readMemory(s, r.Key, r.VM.Suspended.Memory)
		if err != nil || string(got) != "memory" {
			t.Errorf("%s: read %q: %v", name, got, err)
		}
		r.VM.Suspended.Memory.CRC32C++
		_, err = readMemory(s, r.Key, r.VM.Suspended.Memory)
		if !IsCorrupt(err) {
			t.Errorf("%s, with another checksum: %v", name, err)
		}
	}
}

func TestAKeyOfOneRunnerIsStoredNowhere(t *testing.T) {
	s, _, data := sealed(t)
	r, err := s.Read()
	must(t, err)
	if !strings.HasSuffix(string(data), `"key":{}}`) || !IsCorrupt(r.Key.Unwrap("")) {
		t.Errorf("the record is %s", data)
	}
}

func TestAPersistentKeyNeedsTheHostKey(t *testing.T) {
	hostKey := filepath.Join(t.TempDir(), "new", "sleep.key")
	// VMs that are suspended together must agree on the host's key.
	keys := make([]*Key, 8)
	var making sync.WaitGroup
	for i := range keys {
		making.Go(func() { keys[i], _ = NewPersistentKey(hostKey) })
	}
	making.Wait()
	stored := func(k *Key) *Key { return &Key{Wrapped: k.Wrapped, HostKeyFile: k.HostKeyFile} }
	for _, k := range keys {
		read := stored(k)
		must(t, read.Unwrap(""))
		if !bytes.Equal(read.secret, k.secret) || bytes.Contains(k.Wrapped, k.secret) {
			t.Fatal("the key is lost, or stored as it is")
		}
	}
	info, err := os.Stat(hostKey)
	if err != nil || info.Mode() != 0o600 {
		t.Errorf("the host's key: %v, %v", info, err)
	}

	must(t, os.Rename(hostKey, hostKey+".moved"))
	must(t, stored(keys[0]).Unwrap(hostKey+".moved"))
	for content, want := range map[string]string{
		"": "no such file", "short": "at least 32", strings.Repeat("x", 32): "holds a different key",
	} {
		_ = os.Remove(hostKey)
		if content != "" {
			must(t, os.WriteFile(hostKey, []byte(content), 0o600))
		}
		err := stored(keys[0]).Unwrap("")
		if err == nil || IsCorrupt(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("with %q for the host's key: %v", content, err)
		}
	}
}
