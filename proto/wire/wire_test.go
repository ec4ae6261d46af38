package wire_test

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/proto/wire"
)

func TestNegotiate(t *testing.T) {
	for _, c := range []struct {
		a, b wire.Versions
		want int // zero for a refusal
	}{
		{wire.Versions{Min: 1, Max: 1}, wire.Versions{Min: 1, Max: 1}, 1},
		{wire.Versions{Min: 1, Max: 3}, wire.Versions{Min: 2, Max: 5}, 3},
		{wire.Versions{Min: 1, Max: 2}, wire.Versions{Min: 2, Max: 3}, 2},
		{wire.Versions{Min: 1, Max: 1}, wire.Versions{Min: 2, Max: 3}, 0},
		{wire.Versions{Min: 1, Max: 1}, wire.Versions{}, 0},
	} {
		for _, sides := range [][2]wire.Versions{{c.a, c.b}, {c.b, c.a}} {
			if got, err := sides[0].Negotiate(sides[1]); got != c.want || (err != nil) != (c.want == 0) {
				t.Errorf("%v: got %d, %v; want %d", sides, got, err, c.want)
			}
		}
	}
}

func TestMessageOnTheWire(t *testing.T) {
	var buf bytes.Buffer
	if err := wire.Write(&buf, wire.Versions{Min: 1, Max: 2}); err != nil ||
		buf.String() != "\x00\x00\x00\x11"+`{"min":1,"max":2}` {
		t.Errorf("wrote %q, %v", &buf, err)
	}
	in := strings.NewReader("\x00\x00\x00\x11" + `{"min":1,"new":2}` + "rest")
	if got, err := wire.Read[wire.Versions](in); err != nil || got != (wire.Versions{Min: 1}) || in.Len() != 4 {
		t.Errorf("read %v, %v, and left %d bytes", got, err, in.Len())
	}
}

func TestOnlyAnEndBetweenFramesIsEOF(t *testing.T) {
	const frame = "\x00\x00\x00\x02ab"
	for cut := range len(frame) {
		want := io.ErrUnexpectedEOF
		if cut == 0 {
			want = io.EOF
		}
		if _, err := wire.ReadFrame(strings.NewReader(frame[:cut])); !errors.Is(err, want) {
			t.Errorf("cut at %d: got %v, want %v", cut, err, want)
		}
	}
}

func TestSizeBound(t *testing.T) {
	var buf bytes.Buffer
	if err := wire.WriteFrame(&buf, make([]byte, 1<<20+1)); err == nil || buf.Len() > 0 {
		t.Errorf("wrote %d bytes of a message that is too large: %v", buf.Len(), err)
	}
	if err := wire.WriteFrame(&buf, make([]byte, 1<<20)); err != nil {
		t.Fatal(err)
	}
	if data, err := wire.ReadFrame(&buf); err != nil || len(data) != 1<<20 {
		t.Errorf("read %d bytes, %v", len(data), err)
	}
	for _, head := range []string{"\x00\x10\x00\x01", "\xff\xff\xff\xff"} {
		if _, err := wire.ReadFrame(strings.NewReader(head)); err == nil ||
			!strings.Contains(err.Error(), "over the limit of 1048576") {
			t.Errorf("%q: got %v", head, err)
		}
	}
}
