package guestapi

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// unescape returns the data, with each marker as <NONCE>, when the bytes come in pieces of that size.
func unescape(port []byte, piece int) (out []byte) {
	var d unescaper
	for in := range slices.Chunk(slices.Clone(port), piece) {
		for len(in) > 0 {
			var data []byte
			var nonce string
			data, nonce, in = d.next(in)
			out = append(out, data...)
			if nonce != "" {
				out = append(out, "<"+nonce+">"...)
			}
		}
	}
	return out
}

func FuzzASessionIsFoundAfterAnyBytes(f *testing.F) {
	f.Add([]byte{escape}, []byte{escape, codeMarker}, uint8(0))
	f.Add([]byte{escape, codeMarker, 'c', 'u', 't'}, []byte("data"), uint8(2))
	f.Fuzz(func(t *testing.T, before, data []byte, piece uint8) {
		nonce := strings.Repeat("n", nonceSize)
		port := slices.Concat(before, []byte{escape, codeMarker}, []byte(nonce),
			bytes.ReplaceAll(data, []byte{escape}, []byte{escape, codeLiteral}))
		got := unescape(port, int(piece)+1)
		if !bytes.HasSuffix(got, slices.Concat([]byte("<"+nonce+">"), data)) || !bytes.Equal(got, unescape(port, len(port))) {
			t.Errorf("%q is read as %q", port, got)
		}
	})
}

func FuzzFiles(f *testing.F) {
	var stream bytes.Buffer
	_ = WriteFiles(&stream, []File{{Path: "a/b", Mode: 0o600, Data: []byte("x")}, {Path: "empty"}})
	f.Add(stream.Bytes())
	f.Add([]byte("\x00\x00\x00\x16" + `{"path":"a","size":-1}`))
	f.Fuzz(func(t *testing.T, stream []byte) {
		files, err := ReadFiles(bytes.NewReader(stream))
		var again bytes.Buffer
		if err != nil || WriteFiles(&again, files) != nil {
			return
		}
		same := func(a, b File) bool { return a.Path == b.Path && a.Mode == b.Mode && bytes.Equal(a.Data, b.Data) }
		if back, err := ReadFiles(&again); err != nil || !slices.EqualFunc(back, files, same) {
			t.Errorf("%+v comes back as %+v: %v", files, back, err)
		}
	})
}

func FuzzAGuestsFramesAreJudgedAlikeHoweverTheyArrive(f *testing.F) {
	f.Add([]byte{0, dataFrame, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1, 'x', 0, 2, 0, startFlag, 0, 0, 0, 0, 0, 0, 0, 7})
	f.Add([]byte{0, dataFrame, 0, 0, 0, 0, 0, 1, 255, 255, 255, 255})
	f.Fuzz(func(t *testing.T, data []byte) {
		refused := func(r io.Reader) bool {
			_, err := io.ReadAll(&replyOnlyConn{ReadWriteCloser: struct {
				io.Reader
				io.WriteCloser
			}{Reader: r}})
			return err != nil
		}
		if whole, bytewise := refused(bytes.NewReader(data)),
			refused(iotest.OneByteReader(bytes.NewReader(data))); whole != bytewise {
			t.Errorf("refused whole: %t; a byte at a time: %t", whole, bytewise)
		}
	})
}
