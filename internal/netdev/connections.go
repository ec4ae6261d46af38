package netdev

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Connection is a TCP connection to the guest, identified by its client and the guest's port.
type Connection struct {
	Client netip.AddrPort `json:"client"`
	Port   uint16         `json:"port"`
}

// Direction is which way a packet of a Connection goes.
type Direction int

// The directions.
const (
	FromClient Direction = iota
	ToClient
)

// Connections is a set that rules fill as packets pass. The kernel removes each connection when
// its time is up.
type Connections struct {
	set     *nftables.Set
	version *Version
}

// Connections adds a set with a maximum size.
func (t *Table) Connections(v *Version, most uint32) Connections {
	s := &nftables.Set{
		KeyType: nftables.MustConcatSetType(v.addressType, nftables.TypeInetService, nftables.TypeInetService),
		Dynamic: true, HasTimeout: true, Size: most,
	}
	t.set(s, nil)
	return Connections{s, v}
}

// load puts a packet's key in the registers from NFT_REG32_00 on.
func (c Connections) load(d Direction) Exprs {
	if d == FromClient {
		return concat(c.version.source, sourcePort, destinationPort)
	}
	return concat(c.version.destination, destinationPort, sourcePort)
}

// Have matches a packet of a connection in the set.
func (c Connections) Have(d Direction) Exprs { return append(c.load(d), lookup(c.set, false)) }

// Add puts a packet's connection in the set for a time, unless it is there.
func (c Connections) Add(d Direction, timeout time.Duration) Exprs {
	return c.change(d, unix.NFT_DYNSET_OP_ADD, timeout)
}

// Update is Add, and also replaces the time that a connection has left.
func (c Connections) Update(d Direction, timeout time.Duration) Exprs {
	return c.change(d, unix.NFT_DYNSET_OP_UPDATE, timeout)
}

// Delete removes a packet's connection. The kernel frees it only later, so this is not for every packet.
func (c Connections) Delete(d Direction) Exprs {
	const dynsetOpDelete = 2
	return c.change(d, dynsetOpDelete, 0)
}

func (c Connections) change(d Direction, operation uint32, timeout time.Duration) Exprs {
	return append(c.load(d), &expr.Dynset{
		SrcRegKey: unix.NFT_REG32_00, SetName: c.set.Name, SetID: c.set.ID, Operation: operation, Timeout: timeout,
	})
}

// List returns the time that each connection has left, once the table is committed.
func (c Connections) List(conn *nftables.Conn) (map[Connection]time.Duration, error) {
	elements, err := conn.GetSetElements(c.set)
	if err != nil {
		return nil, fmt.Errorf("read an nftables set: %w", err)
	}
	left := map[Connection]time.Duration{}
	for _, e := range elements {
		size := c.version.addressType.Bytes
		address, _ := netip.AddrFromSlice(e.Key[:size])
		client := netip.AddrPortFrom(address, networkOrder.Uint16(e.Key[size:]))
		left[Connection{client, networkOrder.Uint16(e.Key[size+4:])}] = e.Expires
	}
	return left, nil
}

// Insert adds the connections of the set's version, each for a time, once the table is committed.
func (c Connections) Insert(conn *nftables.Conn, timeouts map[Connection]time.Duration) (err error) {
	var elements []nftables.SetElement
	for added, timeout := range timeouts {
		if address := added.Client.Addr(); VersionOf(address) == c.version {
			key := slices.Concat(address.AsSlice(), register(added.Client.Port()), register(added.Port))
			elements = append(elements, nftables.SetElement{Key: key, Timeout: timeout})
		}
	}
	for some := range slices.Chunk(elements, elementsAtOnce) {
		err = errors.Join(err, conn.SetAddElements(c.set, some))
	}
	err = errors.Join(err, conn.Flush())
	if err != nil {
		return fmt.Errorf("add to an nftables set: %w", err)
	}
	return nil
}
