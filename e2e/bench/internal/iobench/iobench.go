// Package iobench is the client of fixture.IOImage: it measures a guest's disk and network.
package iobench

import (
	"context"
	"net"
	"net/netip"
)

// converse calls talk with a connection that ends with ctx.
func converse[T any](
	ctx context.Context, address netip.AddrPort, talk func(net.Conn) (T, error),
) (result T, err error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return result, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	return talk(conn)
}
