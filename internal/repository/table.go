package repository

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/bellows-vm/bellows/internal/snapstore"
)

const (
	// blockSize is that of the guest's file system, so a changed page costs no more than its size wherever it lies.
	blockSize    = snapstore.BlockSize
	regionSize   = 8 << 20
	regionBlocks = regionSize / blockSize
	// maxLayers bounds the requests that restoring a region takes. With fewer, a backup of evenly scattered changes
	// would have to send more old blocks than new ones.
	maxLayers = 64

	hashSize  = 16
	entrySize = hashSize + 1 + 2
)

// entry says what a block holds and where that is stored. The zero value is a block of zeros.
type entry struct {
	hash [hashSize]byte
	// layer counts from 1 in the region's layers, and slot from 0 in that layer's blocks.
	layer uint8
	slot  uint16
}

// table has an entry for each block of a region.
type table [regionBlocks]entry

func (t *table) encode() []byte {
	data := make([]byte, 0, regionBlocks*entrySize)
	for _, e := range t {
		data = binary.BigEndian.AppendUint16(append(append(data, e.hash[:]...), e.layer), e.slot)
	}
	return data
}

func decodeTable(data []byte, layers []layer) (*table, error) {
	const invalid = snapstore.Corrupt("a table of blocks does not match its index")
	if len(data) != regionBlocks*entrySize {
		return nil, invalid
	}
	t := &table{}
	for i := range t {
		raw := data[i*entrySize:]
		e := entry{[hashSize]byte(raw), raw[hashSize], binary.BigEndian.Uint16(raw[hashSize+1:])}
		if int(e.layer) > len(layers) || e.layer > 0 && int(e.slot) >= layers[e.layer-1].Blocks {
			return nil, invalid
		}
		t[i] = e
	}
	return t, nil
}

// hashBlocks returns a table with only the hashes, and their digest, which is nil if all blocks are zeros. The hashes
// are keyed, so that a guest cannot make two blocks collide.
func (k masterKey) hashBlocks(data []byte) (t *table, digest []byte) {
	t = &table{}
	mac, all := hmac.New(sha256.New, k.derive("block", "")), sha256.New()
	sum := make([]byte, 0, sha256.Size)
	whole := func(yield func(snapstore.Extent, error) bool) { yield(snapstore.Extent{Data: data}, nil) }
	for e := range snapstore.NonZero(whole) { //nolint:errcheck // whole yields none.
		i := e.Offset / blockSize
		for block := range slices.Chunk(e.Data, blockSize) {
			mac.Reset()
			mac.Write(block)
			t[i].hash = [hashSize]byte(mac.Sum(sum))
			i++
		}
	}
	if *t == (table{}) {
		return t, nil
	}
	all.Write(t.encode())
	return t, all.Sum(nil)[:hashSize]
}

// place decides where each block of t is stored: where old has it, if it is unchanged and that layer is kept, or else
// in a new last layer. It returns the layers that are kept, and the blocks to send.
//
// A layer is dropped when it is not intact or less than half of it is in use. If maxLayers remain, so is the one with
// the fewest blocks in use.
func (t *table) place(old *table, layers []layer, intact func(blob) bool) (kept []layer, send []int) {
	used := make([]int, len(layers)+1)
	for i, e := range old {
		if e.hash == t[i].hash {
			used[e.layer]++
		}
	}
	var keep []int
	for i, l := range layers {
		if 2*used[i+1] >= l.Blocks && intact(l.blob) {
			keep = append(keep, i+1)
		}
	}
	slices.SortStableFunc(keep, func(a, b int) int { return used[b] - used[a] })
	renumbered := make([]uint8, len(layers)+1)
	for _, number := range keep[:min(len(keep), maxLayers-1)] {
		kept = append(kept, layers[number-1])
		renumbered[number] = uint8(len(kept))
	}
	for i, was := range old {
		switch e := &t[i]; {
		case *e == entry{}:
		case e.hash == was.hash && renumbered[was.layer] > 0:
			e.layer, e.slot = renumbered[was.layer], was.slot
		default:
			e.layer, e.slot = uint8(len(kept)+1), uint16(len(send))
			send = append(send, i)
		}
	}
	return kept, send
}
