package migrate

import (
	"context"
	"net"
	"os"
	"time"

	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// machine is what both ends ask of a *qemu.Process. The simulation has another.
type machine interface {
	Await(ctx context.Context, interval time.Duration, check func() (bool, error)) error
	Migration(context.Context) (qemu.Migration, error)
	Announce(context.Context) error
}

// Sender is the QEMU of a Source.
type Sender interface {
	machine
	CurrentHardware(context.Context) (qemu.Hardware, error)
	StartMirror(ctx context.Context, disk string, socket *os.File, full bool, bytesPerSecond units.Bytes) error
	Mirror(context.Context) (qemu.Mirror, error)
	FinishMirror(context.Context) error
	RemoveMirror(context.Context) error
	SetCapabilities(context.Context, qemu.Capabilities) error
	SetParameters(context.Context, qemu.Parameters) error
	DirtyRate(context.Context) (units.Bytes, error)
	SendState(ctx context.Context, socket *os.File) error
	SendForPostCopy(ctx context.Context, resume bool) (net.Listener, error)
	StartPostCopy(context.Context) error
	ContinueMigration(context.Context) error
	CancelMigration(context.Context) error
	AwaitRunning(context.Context) error
}

// Receiver is the QEMU of a Target.
type Receiver interface {
	machine
	RunState(context.Context) (qemu.RunState, error)
	RecoverPostCopy(context.Context) error
	StopExports(context.Context) error
	Continue(context.Context) error
}

// Listener is the same QEMU while it is being prepared to receive.
type Listener interface {
	SetCapabilities(context.Context, qemu.Capabilities) error
	ExportDisks(ctx context.Context, listener *os.File) error
	ReceiveState(ctx context.Context, socket *os.File) error
	ReceiveForPostCopy(context.Context) error
	DialPostCopy(context.Context) (net.Conn, error)
}
