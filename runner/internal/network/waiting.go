package network

import (
	"maps"
	"net/netip"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

const (
	// longestWait is for protocols in which a client has the last word, and clients that have vanished.
	longestWait = time.Hour
	mostWaiting = 4096
)

// waiting has the TCP connections on which it is the guest's turn to speak, and since when.
// Their clients would send nothing that wakes it.
type waiting map[connection]time.Time

type connection struct{ client, server netip.AddrPort }

func (w waiting) note(s segment, guest netip.Addr, ports []runnerapi.Port, now time.Time) {
	switch closes := s.has(flagFIN | flagRST); {
	case s.udp || s.probe:
	case s.at(s.from, guest, ports):
		if closes || s.payload > 0 {
			delete(w, connection{s.to, s.from})
		}
	case !s.at(s.to, guest, ports):
	case closes:
		delete(w, connection{s.from, s.to})
	case (s.payload > 0 || s.full()) && len(w) < mostWaiting:
		w[connection{s.from, s.to}] = now
	}
}

func (w waiting) anyAt(now time.Time) bool {
	maps.DeleteFunc(w, func(_ connection, since time.Time) bool { return now.Sub(since) >= longestWait })
	return len(w) > 0
}
