package network

import (
	"testing"
	"time"
)

func TestWhoWaitsForTheGuest(t *testing.T) {
	question, answer := ethernet(client, guest80, flagACK, "?"), ethernet(guest80, client, flagACK, "!")
	for name, c := range map[string]struct {
		frames [][]byte
		after  time.Duration
		waits  bool
	}{
		"a question":                 {frames: [][]byte{answer, question}, after: longestWait - 1, waits: true},
		"a very old one":             {frames: [][]byte{question}, after: longestWait},
		"an answered one":            {frames: [][]byte{question, answer}},
		"one merely acknowledged":    {frames: [][]byte{question, ethernet(guest80, client, flagACK, "")}, waits: true},
		"an answer to someone else":  {frames: [][]byte{question, ethernet(guest80, "10.0.0.1:4001", flagACK, "!")}, waits: true},
		"a client that has left":     {frames: [][]byte{question, ethernet(client, guest80, flagACK|flagFIN, "")}},
		"a server that has reset it": {frames: [][]byte{question, ethernet(guest80, client, flagRST, "")}},
		"an answer half read":        {frames: [][]byte{question, answer, windowFull()}, waits: true},
		"one read in the end":        {frames: [][]byte{question, answer, windowFull(), answer}},
		"a silent connection":        {frames: [][]byte{ethernet(client, guest80, flagSYN, "")}},
		"a datagram":                 {frames: [][]byte{ethernet(client, "192.0.0.2:53", 0, "?")}},
		"another port":               {frames: [][]byte{ethernet(client, "192.0.0.2:81", flagACK, "?")}},
	} {
		w, began := waiting{}, time.Now()
		for _, frame := range c.frames {
			s, _ := parseSegment(frame)
			w.note(s, GuestAddress(), declared, began)
		}
		if got := w.anyAt(began.Add(c.after)); got != c.waits {
			t.Errorf("%s: someone waits: %v", name, got)
		}
	}
}
