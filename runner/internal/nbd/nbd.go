// Package nbd reads a view of a disk from QEMU's NBD server. It skips large holes, and small ones take no bytes.
package nbd

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/bellows-vm/bellows/internal/snapstore"
)

// These are from the NBD protocol's specification.
const (
	optionMagic, requestMagic, chunkMagic = 0x49484156454f5054, 0x25609513, 0x668e33ef
	clientFixedNewstyle, clientNoZeroes   = 1, 2
	optionExportName, optionStructured    = 1, 8
	optionContext, allocationContext      = 10, "base:allocation"
	replyAck, replyContext                = 1, 4
	commandRead, commandStatus            = 0, 7
	chunkData, chunkHole, chunkStatus     = 1, 2, 5
	chunkError                            = 1 << 15
	stateHole, stateZero                  = 1, 2
	flagOneExtent                         = 1 << 3
	flagDone                              = 1
)

const (
	// cluster is the unit in which the filter saves blocks, and the most that one request reads. With a longer one, QEMU
	// 7.2 reads saved blocks from the disk, where they have changed, if blocks that are not saved follow them.
	cluster = 64 << 10
	// window is requested at once.
	window = 16 * cluster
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

// Read yields a view's content. It ends only between two windows, with no request open, and does not disconnect.
func Read(ctx context.Context, conn io.ReadWriter, v View) snapstore.Extents {
	return func(yield func(snapstore.Extent, error) bool) {
		c := client{bufio.NewReader(conn), conn}
		err := c.negotiate(v.Name, v.Size)
		if err == nil {
			err = c.readAll(ctx, v, func(e snapstore.Extent) bool { return yield(e, nil) })
		}
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			yield(snapstore.Extent{}, cmp.Or(context.Cause(ctx), fmt.Errorf("read the disk from QEMU: %w", err)))
		}
	}
}

func (c client) readAll(ctx context.Context, v View, yield func(snapstore.Extent) bool) error {
	buf := make([]byte, window)
	var known int64
	for offset := int64(0); offset < v.Size; {
		if err := ctx.Err(); err != nil {
			return err
		}
		if offset >= known {
			zeros, same, err := c.zerosAt(v, offset)
			if err != nil {
				return err
			} else if zeros >= window {
				offset += zeros / window * window
				continue
			}
			known = offset + same
		}
		data := buf[:min(window, v.Size-offset)]
		start, end, err := c.readWindow(offset, data)
		if err != nil || start < end && !yield(snapstore.Extent{Offset: offset + int64(start), Data: data[start:end]}) {
			return err
		}
		clear(data[start:max(start, end)])
		offset += window
	}
	return nil
}

func (c client) negotiate(name string, size int64) error {
	text := func(s string) []byte { return append(binary.BigEndian.AppendUint32(nil, uint32(len(s))), s...) }
	query := slices.Concat(text(name), binary.BigEndian.AppendUint32(nil, 1), text(allocationContext))
	var greeting [18]byte
	var info struct {
		Size  int64
		Flags uint16
	}
	err := c.write(uint32(clientFixedNewstyle|clientNoZeroes), option{optionMagic, optionStructured, 0},
		option{optionMagic, optionContext, uint32(len(query))}, query,
		option{optionMagic, optionExportName, uint32(len(name))}, []byte(name))
	for _, step := range []func() error{
		func() error { return c.read(&greeting) }, c.awaitAck, c.awaitAck, func() error { return c.read(&info) },
	} {
		if err == nil {
			err = step()
		}
	}
	if err == nil && info.Size != size {
		return fmt.Errorf("the export has %d bytes instead of %d", info.Size, size)
	}
	return err
}

// awaitAck reads the replies to one option.
func (c client) awaitAck() error {
	for {
		var reply struct {
			Magic                uint64
			Option, Type, Length uint32
		}
		err := c.read(&reply)
		if err == nil {
			_, err = io.CopyN(io.Discard, c.in, int64(reply.Length))
		}
		switch {
		case err != nil || reply.Type == replyAck:
			return err
		case reply.Type != replyContext:
			return errors.New("the server does not offer structured replies and block status")
		}
	}
}

// readHeader fails for a chunk that reports an error.
func (c client) readHeader() (header chunk, err error) {
	const errorHeaderSize = 6
	switch err := c.read(&header); {
	case err != nil:
		return header, err
	case header.Magic != chunkMagic:
		return header, errors.New("the reply is not structured")
	case header.Type&chunkError != 0:
		message, _ := io.ReadAll(io.LimitReader(c.in, min(int64(header.Length), maxMessage)))
		return header, fmt.Errorf("%q", bytes.TrimRight(message[min(errorHeaderSize, len(message)):], "\x00"))
	default:
		return header, nil
	}
}

// readWindow fills data, which must be zeros. It returns the whole blocks that it has written to.
func (c client) readWindow(offset int64, data []byte) (start, end int, err error) {
	start = len(data)
	var requests []any
	for at := 0; at < len(data); at += cluster {
		requests = append(requests, request{
			Magic: requestMagic, Command: commandRead, Cookie: uint64(at),
			Offset: offset + int64(at), Length: uint32(min(cluster, len(data)-at)),
		})
	}
	err = c.write(requests...)
	covered := 0
	for open := len(requests); open > 0 && err == nil; {
		var header chunk
		header, err = c.readHeader()
		if err != nil {
			return 0, 0, err
		}
		if header.Flags&flagDone != 0 {
			open--
		}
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
	const offsetSize = 8
	if header.Type != chunkData && header.Type != chunkHole {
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
