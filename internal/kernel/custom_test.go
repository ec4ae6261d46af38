package kernel

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOpenCustom(t *testing.T) {
	header := strings.Repeat("\x00", magicAt) + "HdrS" + strings.Repeat("\x00", 8)
	for _, c := range []struct{ name, content, title string }{
		{"a bzImage", header + "\x10\x006.12.1-my+ (me@host) #1", "custom 6.12.1-my+"},
		{"a version beyond the end", header + "\xff\xff", "custom"},
		{"an ELF file", "\x7fELF", "custom"},
		{"a cut header", header, ""},
		{"an empty file", "", ""},
	} {
		path := filepath.Join(t.TempDir(), "vmlinuz")
		if err := os.WriteFile(path, []byte(c.content), 0o600); err != nil {
			t.Fatal(err)
		}
		b, err := OpenCustom(path)
		if b.Title() != c.title || (err != nil) != (c.title == "") || err == nil && b.Image() != path ||
			b.HotAddsUnderEmulation {
			t.Errorf("%s gives %+v: %v", c.name, b, err)
		}
	}
}
