package network

import (
	"net"
	"testing"
	"time"
)

func TestOnlyTCPToTheGuestIsRecorded(t *testing.T) {
	guest := net.HardwareAddr{2, 0xbe, 192, 0, 2, 2}
	frame := func(to net.HardwareAddr, etherType string, protocol byte) []byte {
		f := append(append(append([]byte{}, to...), "source"+etherType...), make([]byte, 40)...)
		f[14], f[23] = 0x45, protocol
		return f
	}
	for name, c := range map[string]struct {
		frame []byte
		want  bool
	}{
		"TCP":                          {frame(guest, "\x08\x00", 6), true},
		"UDP, which minds a duplicate": {frame(guest, "\x08\x00", 17), false},
		"ARP":                          {frame(guest, "\x08\x06", 6), false},
		"from the guest":               {frame(net.HardwareAddr{2, 0xbe, 192, 0, 2, 1}, "\x08\x00", 6), false},
		"cut short":                    {guest, false},
	} {
		if got := isTCPTo(guest, c.frame); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestRecorderKeepsTheNewestFramesWithinItsBound(t *testing.T) {
	var r Recorder
	for i := range 10 {
		frame := make([]byte, 64<<10)
		frame[0] = byte(i)
		r.add(time.Unix(int64(i), 0), frame)
	}
	if all := r.Since(time.Time{}); len(all) != 4 || all[0][0] != 6 {
		t.Errorf("kept %d frames, from number %d; want 4, from number 6", len(all), all[0][0])
	}
	if recent := r.Since(time.Unix(8, 0)); len(recent) != 2 || recent[0][0] != 8 {
		t.Errorf("got %d recent frames, want numbers 8 and 9", len(recent))
	}
}
