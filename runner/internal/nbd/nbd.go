// Package nbd reads a disk from QEMU's NBD server. It uses structured replies, in which holes take no bytes.
package nbd

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/bellows-vm/bellows/internal/snapstore"
)

// These are from the NBD protocol's specification.
const (
	optionMagic, requestMagic, chunkMagic = 0x49484156454f5054, 0x25609513, 0x668e33ef
	clientFixedNewstyle, clientNoZeroes   = 1, 2
	optionExportName, optionStructured    = 1, 8
	replyAck                              = 1
	commandRead                           = 0
	chunkData, chunkHole, chunkError      = 1, 2, 1 << 15
	flagDone                              = 1
)

const (
	// window is read with one request. A hole takes a round trip for each.
	window = 2 << 20
	// maxMessage bounds the server's error.
	maxMessage = 4096
)

type option struct {
	Magic          uint64
	Option, Length uint32
}

type request struct {
	Magic          uint32
	Flags, Command uint16
	Cookie         uint64
	Offset         int64
	Length         uint32
}

type chunk struct {
	Magic       uint32
	Flags, Type uint16
	Cookie      uint64
	Length      uint32
}

type client struct {
	in  io.Reader
	out io.Writer
}

func (c client) read(value any) error { return binary.Read(c.in, binary.BigEndian, value) }

func (c client) write(values ...any) error {
	var message []byte
	for _, v := range values {
		message, _ = binary.Append(message, binary.BigEndian, v) // Every value has a fixed size.
	}
	_, err := c.out.Write(message)
	return err
}

// Read yields the content of an export, which must have that size. It does not disconnect.
func Read(conn io.ReadWriter, export string, size int64) snapstore.Extents {
	return func(yield func(snapstore.Extent, error) bool) {
		c := client{bufio.NewReader(conn), conn}
		err := c.negotiate(export, size)
		buf := make([]byte, window)
		for offset := int64(0); offset < size && err == nil; offset += window {
			data := buf[:min(window, size-offset)]
			var start, end int
			start, end, err = c.readWindow(offset, data)
			if err == nil && start < end && !yield(snapstore.Extent{Offset: offset + int64(start), Data: data[start:end]}, nil) {
				return
			}
			clear(data[start:max(start, end)])
		}
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			yield(snapstore.Extent{}, fmt.Errorf("read the disk from QEMU: %w", err))
		}
	}
}

func (c client) negotiate(export string, size int64) error {
	var reply struct {
		Greeting             [18]byte
		Magic                uint64
		Option, Type, Length uint32
	}
	var info struct {
		Size  int64
		Flags uint16
	}
	err := c.write(uint32(clientFixedNewstyle|clientNoZeroes), option{optionMagic, optionStructured, 0},
		option{optionMagic, optionExportName, uint32(len(export))}, []byte(export))
	if err == nil {
		err = c.read(&reply)
	}
	if err != nil {
		return err
	} else if reply.Type != replyAck || reply.Length != 0 {
		return errors.New("the server does not offer structured replies")
	}
	err = c.read(&info)
	if err == nil && info.Size != size {
		return fmt.Errorf("the export has %d bytes instead of %d", info.Size, size)
	}
	return err
}

// readWindow fills data, which must be zeros. It returns the whole blocks that it has written to.
func (c client) readWindow(offset int64, data []byte) (start, end int, err error) {
	start = len(data)
	err = c.write(request{Magic: requestMagic, Command: commandRead, Offset: offset, Length: uint32(len(data))})
	covered := 0
	for done := false; !done && err == nil; {
		var header chunk
		if err := c.read(&header); err != nil {
			return 0, 0, err
		}
		done = header.Flags&flagDone != 0
		var at, length int
		at, length, err = c.readChunk(header, offset, data)
		covered += length
		if header.Type == chunkData {
			start, end = min(start, at), max(end, at+length)
		}
	}
	if err == nil && covered != len(data) {
		err = fmt.Errorf("the reply has %d of %d bytes", covered, len(data))
	}
	const block = snapstore.BlockSize
	return start / block * block, min((end+block-1)/block*block, len(data)), err
}

// readChunk returns the range of data that a chunk covers.
func (c client) readChunk(header chunk, offset int64, data []byte) (at, length int, err error) {
	const offsetSize, errorHeaderSize = 8, 6
	switch {
	case header.Magic != chunkMagic:
		return 0, 0, errors.New("the reply is not structured")
	case header.Type&chunkError != 0:
		message, _ := io.ReadAll(io.LimitReader(c.in, min(int64(header.Length), maxMessage)))
		return 0, 0, fmt.Errorf("%q", bytes.TrimRight(message[min(errorHeaderSize, len(message)):], "\x00"))
	case header.Type != chunkData && header.Type != chunkHole:
		return 0, 0, nil
	}
	var position int64
	size := header.Length - offsetSize
	err = c.read(&position)
	if err == nil && header.Type == chunkHole {
		err = c.read(&size)
	}
	if err != nil {
		return 0, 0, err
	} else if position < offset || position-offset > int64(len(data))-int64(size) {
		return 0, 0, fmt.Errorf("the reply has %d bytes at offset %d, which were not requested", size, position)
	}
	at, length = int(position-offset), int(size)
	if header.Type == chunkData {
		_, err = io.ReadFull(c.in, data[at:at+length])
	}
	return at, length, err
}
