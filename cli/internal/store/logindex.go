package store

import (
	"bytes"
	"encoding/binary"
	"os"
	"sort"
	"time"
)

// A log file's index has its name with indexSuffix. It is a list of marks, each two big-endian int64s, in which both
// the offsets and the times only grow. The log itself stays raw, and is readable without an index.
const (
	indexSuffix = ".times"
	markSize    = 16
	// maxMarks bounds an index, which could otherwise be 16 times the size of a log of empty lines.
	maxMarks = 4 * maxLogSize / markSize
)

// mark says when the lines from an offset up to the next mark began.
type mark struct {
	offset int64
	// nanos is since 1970. It is negated for lines that were written without an index, at that time or earlier.
	nanos int64
}

func (m mark) latest() time.Time { return time.Unix(0, max(m.nanos, -m.nanos)) }

// time returns zero if that is unknown.
func (m mark) time() time.Time {
	if m.nanos <= 0 {
		return time.Time{}
	}
	return m.latest()
}

// logPart is one of the log's files. Its index may be nil.
type logPart struct {
	*os.File
	index *os.File
}

func (p *logPart) close() {
	if p != nil {
		p.Close()
		p.index.Close()
	}
}

func sizeOf(f *os.File) int64 {
	info, err := f.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}

func (p *logPart) marks() int { return int(sizeOf(p.index) / markSize) }

func (p *logPart) mark(i int) (m mark, found bool) {
	var data [markSize]byte
	_, err := p.index.ReadAt(data[:], int64(i)*markSize)
	return mark{int64(binary.BigEndian.Uint64(data[:])), int64(binary.BigEndian.Uint64(data[8:]))}, err == nil
}

// search returns the number of the first mark that passes a test, as all later ones do.
func (p *logPart) search(passes func(mark) bool) int {
	return sort.Search(p.marks(), func(i int) bool {
		m, _ := p.mark(i)
		return passes(m)
	})
}

// unindexed returns the one mark of a file that was written without an index.
func (p *logPart) unindexed() mark {
	info, err := p.Stat()
	if err != nil {
		return mark{}
	}
	return mark{nanos: -info.ModTime().UnixNano()}
}

// offsetSince returns the offset of the first line that may have begun at that time or later.
func (p *logPart) offsetSince(since time.Time) (offset int64, found bool) {
	if p.index == nil {
		return 0, !p.unindexed().latest().Before(since)
	}
	m, found := p.mark(p.search(func(m mark) bool { return !m.latest().Before(since) }))
	return m.offset, found
}

// indexWriter keeps the index of the file that is being written.
type indexWriter struct {
	file    *os.File
	marks   int
	last    mark
	midLine bool
}

// resume continues the index of a file of that size. It drops the marks that a crash has left without their lines.
func (w *indexWriter) resume(p *logPart, size int64) error {
	w.file = p.index
	for w.marks = p.marks(); w.marks > 0; w.marks-- {
		if m, _ := p.mark(w.marks - 1); m.offset < size && m.nanos != 0 {
			w.last = m
			break
		}
	}
	return p.index.Truncate(int64(w.marks) * markSize)
}

// note records data that is about to be written at an offset.
func (w *indexWriter) note(data []byte, offset int64, now time.Time) {
	if len(data) == 0 {
		return
	}
	start := 0
	if w.midLine {
		start = bytes.IndexByte(data, '\n') + 1
	}
	if start < len(data) && (start > 0 || !w.midLine) {
		w.add(mark{offset + int64(start), max(now.UnixNano(), w.last.latest().UnixNano())})
	}
	w.midLine = data[len(data)-1] != '\n'
}

// add gives up on a full disk. The lines then have the time of the mark before.
func (w *indexWriter) add(m mark) {
	data := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(m.offset)), uint64(m.nanos))
	if _, err := w.file.WriteAt(data, int64(w.marks)*markSize); err == nil {
		w.marks, w.last = w.marks+1, m
	}
}
