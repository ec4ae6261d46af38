package repository

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"
)

// Changes that are spread evenly are the worst case: no layer ever falls out of use by itself.
func TestManyGenerationsStayCheapToSendAndToRestore(t *testing.T) {
	const generations = 1000
	random := rand.New(rand.NewPCG(1, 1))
	var content, old table
	change := func(block int) { binary.BigEndian.PutUint64(content[block].hash[:], random.Uint64()) }
	for block := range content {
		change(block)
	}
	var layers []layer
	sent := -regionSize
	for range 1 + generations {
		next := content
		var send []int
		layers, send = next.place(&old, layers, func(blob) bool { return true })
		old, layers = next, append(layers, layer{Blocks: len(send)})
		sent += len(send)*blockSize + regionBlocks*entrySize
		held := 0
		for _, l := range layers {
			held += l.Blocks
		}
		if len(layers) > maxLayers || held > 2*regionBlocks {
			t.Fatalf("a region has %d blocks in %d layers", held, len(layers))
		}
		for range regionBlocks / 100 {
			change(random.IntN(regionBlocks))
		}
	}
	percent := 100 * float64(sent) / generations / regionSize
	t.Logf("a backup sends %.2f%% on average", percent)
	if percent >= 3 {
		t.Error("that is too much")
	}
}
