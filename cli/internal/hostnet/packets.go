package hostnet

import (
	"bufio"
	"io"
	"os"

	"github.com/bellows-vm/bellows/proto/wire"
)

// maxPacket fits the largest packet of segmentation offload, with its headers.
const maxPacket = 1<<16 + 128

// readPackets calls handle for each packet that the kernel routes to a device, until that is closed.
func readPackets(device *os.File, handle func([]byte)) {
	for buf := make([]byte, maxPacket); ; {
		n, err := device.Read(buf)
		if err != nil {
			return
		}
		handle(buf[:n])
	}
}

// writePackets passes each frame of a stream to a device, until the stream ends.
func writePackets(device *os.File, stream io.Reader) {
	for in := bufio.NewReader(stream); ; {
		packet, err := wire.ReadFrame(in)
		if err != nil {
			return
		}
		_, _ = device.Write(packet)
	}
}
