package migrate

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func file(t *testing.T, size int64, texts map[int64]string) *os.File {
	f, err := os.Create(filepath.Join(t.TempDir(), "file"))
	for offset, text := range texts {
		_, failed := f.WriteAt([]byte(text), offset)
		err = errors.Join(err, failed)
	}
	if err := errors.Join(err, f.Truncate(size)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f
}

func TestFilesArriveWholeAndTheirHolesDoNotTravel(t *testing.T) {
	const size = 8 << 20
	sent := []*os.File{file(t, 0, nil), file(t, size, nil), file(t, size, map[int64]string{0: "a", 5 << 20: "b"}),
		file(t, size, map[int64]string{size - 1: "z"})}
	var stream bytes.Buffer
	for _, f := range sent {
		if err := sendSparse(&stream, f); err != nil {
			t.Fatal(err)
		}
	}
	if stream.Len() > size/8 {
		t.Errorf("%d bytes were sent", stream.Len())
	}
	for i, f := range sent {
		got := file(t, 9<<20, map[int64]string{1 << 20: "stale"})
		err := receiveSparse(got, &stream)
		a, _ := os.ReadFile(f.Name())
		if b, _ := os.ReadFile(got.Name()); err != nil || !bytes.Equal(a, b) {
			t.Errorf("file %d differs: %v", i, err)
		}
	}
}

func TestAStreamThatIsCutShortIsAnError(t *testing.T) {
	var stream bytes.Buffer
	if err := sendSparse(&stream, file(t, 5, map[int64]string{0: "whole"})); err != nil {
		t.Fatal(err)
	}
	for n := range stream.Len() {
		if receiveSparse(file(t, 0, nil), bytes.NewReader(stream.Bytes()[:n])) == nil {
			t.Errorf("%d of %d bytes were taken for all", n, stream.Len())
		}
	}
}

func TestEitherEndMayHaveAStreamInPlaceOfAFile(t *testing.T) {
	holey := file(t, 3<<20, map[int64]string{1 << 20: "a", 2 << 20: "b"})
	want, _ := os.ReadFile(holey.Name())
	var stream bytes.Buffer
	err := errors.Join(sendSparse(&stream, holey), sendDense(&stream, bytes.NewReader(want), int64(len(want))),
		sendDense(&stream, strings.NewReader("whole"), 5))
	if err != nil {
		t.Fatal(err)
	}
	got, err := io.ReadAll(&denseReader{stream: &stream})
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("a file read as a stream differs: %v", err)
	}
	received := file(t, 0, nil)
	err = receiveSparse(received, &stream)
	got, _ = os.ReadFile(received.Name())
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("a stream received as a file differs: %v", err)
	}
	for n := range stream.Len() {
		_, err := io.ReadAll(&denseReader{stream: bytes.NewReader(stream.Bytes()[:n])})
		if err == nil {
			t.Errorf("%d of %d bytes were taken for all", n, stream.Len())
		}
	}
}
