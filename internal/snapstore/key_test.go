package snapstore

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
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
	stored := func(k *Key) *Key {
		return &Key{Wrapped: k.Wrapped, HostKeyFile: k.HostKeyFile}
	}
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
