package nbd

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/internal/snapstore"
)

// The tests of package qemu use this client with the real server. These are about a server that misbehaves.

const size = 3 * snapstore.BlockSize

// replies are those to the options, to a request for the status of the whole disk, and then the chunks.
func replies(chunks ...any) []byte { return repliesWith(extent{Length: size}, chunks...) }

func repliesWith(status extent, chunks ...any) []byte {
	var out bytes.Buffer
	_ = client{out: &out}.write(append([]any{
		[26]byte{}, []uint32{optionStructured, replyAck, 0}, [8]byte{}, []uint32{optionContext, replyAck, 0},
		int64(size), uint16(0), header(chunkStatus, flagDone, 12), uint32(0), status,
	}, chunks...)...)
	return out.Bytes()
}

func header(kind, flags uint16, length uint32) chunk {
	return chunk{Magic: chunkMagic, Flags: flags, Type: kind, Length: length}
}

func read(replies []byte) ([]byte, error) {
	content := snapstore.Stream(Read(context.Background(), struct {
		io.Reader
		io.Writer
	}{bytes.NewReader(replies), io.Discard}, View{Name: "disk", Size: size}), size)
	defer content.Close()
	return io.ReadAll(content)
}

var valid = replies(header(chunkData, 0, 8+2), int64(size-2), []byte("hi"),
	header(chunkHole, flagDone, 12), int64(0), uint32(size-2))

func TestChunksMayComeInAnyOrder(t *testing.T) {
	if got, err := read(valid); err != nil || !bytes.Equal(got, append(make([]byte, size-2), "hi"...)) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

func TestAReplyThatIsNotWholeIsAnError(t *testing.T) {
	for want, reply := range map[string][]byte{
		"unexpected EOF":     valid[:len(valid)-binary.Size(uint32(0))],
		"status of blocks":   repliesWith(extent{Length: size + 1, State: stateZero}),
		"has 4096 of":        replies(header(chunkHole, flagDone, 12), int64(0), uint32(4096)),
		"were not requested": replies(header(chunkHole, flagDone, 12), int64(1), uint32(size)),
		`"no space"`:         replies(header(chunkError|1, flagDone, 6+8), uint32(28), uint16(8), []byte("no space")),
	} {
		if _, err := read(reply); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzAnyReplyGivesTheSizeOrAnError(f *testing.F) {
	f.Add(valid)
	f.Fuzz(func(t *testing.T, reply []byte) {
		if got, err := read(reply); err == nil && len(got) != size {
			t.Errorf("got %d bytes", len(got))
		}
	})
}
