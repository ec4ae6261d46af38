package wire

import (
	"bytes"
	"testing"
)

func FuzzAFrameIsBoundedAndReadsNoFurther(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x02{}next"))
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		r := bytes.NewReader(stream)
		frame, err := ReadFrame(r)
		if err != nil {
			return
		}
		var again bytes.Buffer
		if err := WriteFrame(&again, frame); err != nil || !bytes.Equal(again.Bytes(), stream[:len(stream)-r.Len()]) {
			t.Errorf("%q gave the frame %q: %v", stream, frame, err)
		}
	})
}
