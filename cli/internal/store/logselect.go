package store

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/bellows-vm/bellows/cli/internal/backend"
)

// logPosition is an offset in one of a list of the log's files, oldest first.
type logPosition struct {
	part   int
	offset int64
}

// firstLine returns where the output that the options select begins. There is at least one part.
func firstLine(parts []*logPart, o backend.LogOptions) (start logPosition, err error) {
	// The end is read first, so that no line that arrives meanwhile is skipped.
	end := logPosition{len(parts) - 1, sizeOf(parts[len(parts)-1].File)}
	if o.Tail != nil {
		start, err = tailStart(parts, end, *o.Tail)
	}
	if o.Since.IsZero() {
		return start, err
	}
	for i := start.part; i < len(parts); i++ {
		if offset, found := parts[i].offsetSince(o.Since); found && i == start.part {
			return logPosition{i, max(offset, start.offset)}, err
		} else if found {
			return logPosition{i, offset}, err
		}
	}
	return end, err
}

// tailStart reads backwards from the end, only as far as the start of the last lines.
func tailStart(parts []*logPart, end logPosition, lines int) (logPosition, error) {
	if lines == 0 {
		return end, nil
	}
	block, atEnd := make([]byte, 64<<10), true
	for i, part := range slices.Backward(parts) {
		offset := end.offset
		if i != end.part {
			offset = sizeOf(part.File)
		}
		for offset > 0 {
			data := block[:min(offset, int64(len(block)))]
			offset -= int64(len(data))
			if _, err := part.ReadAt(data, offset); err != nil {
				return end, err
			}
			if atEnd {
				data, atEnd = data[:len(data)-1], false // A final newline starts no line.
			}
			for at := bytes.LastIndexByte(data, '\n'); at >= 0; at = bytes.LastIndexByte(data[:at], '\n') {
				lines--
				if lines == 0 {
					return logPosition{i, offset + int64(at) + 1}, nil
				}
			}
		}
	}
	return logPosition{}, nil
}

// stamper copies a log with the time of each line, from one file after another.
type stamper struct{ midLine bool }

// copy continues from the part's current offset to its end.
func (s *stamper) copy(to io.Writer, part *logPart) error {
	offset, err := part.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	in, out := bufio.NewReaderSize(part, 64<<10), bufio.NewWriterSize(to, 64<<10)
	next := part.search(func(m mark) bool { return m.offset > offset })
	current, _ := part.mark(next - 1)
	var ahead mark
	for known := false; ; {
		text, err := in.ReadSlice('\n')
		if len(text) > 0 && !s.midLine {
			// A mark is written before its lines, so one that is missing now is not this line's.
			for !known || ahead.offset <= offset {
				if known {
					current, next = ahead, next+1
				}
				ahead, known = part.mark(next)
				if !known {
					break
				}
			}
			_, _ = out.WriteString(backend.Timestamp(current.time()))
		}
		if len(text) > 0 {
			s.midLine, offset = text[len(text)-1] != '\n', offset+int64(len(text))
		}
		switch _, writeErr := out.Write(text); {
		case writeErr != nil || errors.Is(err, io.EOF):
			return out.Flush()
		case err != nil && !errors.Is(err, bufio.ErrBufferFull):
			return err
		}
	}
}
