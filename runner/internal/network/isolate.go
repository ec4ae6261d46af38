package network

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"unsafe"

	"github.com/google/nftables"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/netdev"
)

// toGuestFilter passes the frames that a tap transmits.
var toGuestFilter = []bpf.Instruction{
	bpf.LoadExtension{Num: bpf.ExtType},
	bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.PACKET_OUTGOING, SkipFalse: 1},
	bpf.RetConstant{Val: maxFrame},
	bpf.RetConstant{Val: 0},
}

// isolation drops what the guest sends with nftables, and what is sent to it in the tap itself, which is after a packet
// socket has seen it.
type isolation struct {
	// rules is kept open, since closing it after a change takes many milliseconds.
	rules  *nftables.Conn
	tables []*nftables.Table
	// held has a socket for each tap, in whose buffer the frames for the guest wait.
	held map[*tap]int
}

// Isolate cuts the guest off until release, which may be called more than once. What the guest sends meanwhile is
// dropped. What is sent to it arrives on release, so that no client has to retransmit.
func (n *Network) Isolate() (release func() error, err error) {
	i := &isolation{held: map[*tap]int{}}
	i.rules, err = nftables.New(nftables.AsLasting())
	if err != nil {
		return nil, fmt.Errorf("isolate the guest: %w", err)
	}
	for _, t := range n.taps {
		err = errors.Join(err, i.hold(t), i.dropFrom(t))
	}
	if err := errors.Join(err, i.rules.Flush()); err != nil {
		_ = i.release()
		return nil, fmt.Errorf("isolate the guest: %w", err)
	}
	return sync.OnceValue(i.release), nil
}

func (i *isolation) hold(t tap) error {
	socket, err := packetSocket(t.name, unix.ETH_P_ALL, toGuestFilter)
	if err != nil {
		return err
	}
	i.held[&t] = socket
	return t.setDropping(true)
}

// dropFrom matches the tap by its index. If the runner is killed, the rule thus does nothing to the next one's tap.
func (i *isolation) dropFrom(t tap) error {
	device, err := net.InterfaceByName(t.name)
	if err != nil {
		return err
	}
	table := &nftables.Table{Name: "bellows-isolation", Family: nftables.TableFamilyIPv4}
	if t.name == overlayTap {
		table.Family = nftables.TableFamilyBridge
	}
	i.tables = append(i.tables, i.rules.AddTable(table))
	chain := i.rules.AddChain(&nftables.Chain{
		Table: table, Name: "from-guest", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityConntrackDefrag,
	})
	i.rules.AddRule(&nftables.Rule{
		Table: table, Chain: chain, Exprs: slices.Concat(netdev.InputIndexIs(device.Index), netdev.Drop()),
	})
	return nil
}

func (i *isolation) release() error {
	for _, table := range i.tables {
		i.rules.DelTable(table)
	}
	err := i.rules.Flush()
	go func() { _ = i.rules.CloseLasting() }()
	buf := make([]byte, maxFrame)
	for t, socket := range i.held {
		err = errors.Join(err, t.setDropping(false), attach(socket, []bpf.Instruction{bpf.RetConstant{Val: 0}}))
		for n, empty := unix.Read(socket, buf); empty == nil; n, empty = unix.Read(socket, buf) {
			_, _ = unix.Write(socket, buf[:n])
		}
		go unix.Close(socket)
	}
	if err != nil {
		return fmt.Errorf("reconnect the guest: %w", err)
	}
	return nil
}

// setDropping makes the tap drop every frame for the guest, by giving it a MAC filter that no frame passes.
func (t tap) setDropping(drop bool) error {
	// This is the kernel's struct tun_filter. With a count of zero there is no filter.
	var filter struct {
		_, count uint16
		_        [6]byte
	}
	if drop {
		filter.count = 1
	}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(t.fd), unix.TUNSETTXFILTER, uintptr(unsafe.Pointer(&filter)))
	if errno != 0 {
		return fmt.Errorf("set the MAC filter of %s: %w", t.name, errno)
	}
	return nil
}
