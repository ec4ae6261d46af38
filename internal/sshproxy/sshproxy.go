// Package sshproxy carries an SSH client's connection to a runner, as its ProxyCommand.
package sshproxy

import (
	"context"
	"io"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// A runner's endpoints that carry SSH as binary messages. Runners outlive an upgrade, so
// these keep their values.
const (
	// Path needs no key: anyone who can reach it can also exec.
	Path = "/ssh"
	// KeyedPath accepts only the key in the VM's Secret.
	KeyedPath = "/ssh-keyed"
)

// Proxy copies in and out to an endpoint until either side closes. If the runner refuses or aborts, it returns why.
func Proxy(ctx context.Context, runner runnerapi.Dialer, path string, in io.Reader, out io.Writer) error {
	conn, err := runner.Dial(ctx, path)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	stream := runnerapi.Bytes(conn)
	go func() {
		// After a failed write, the reason is still to be read.
		if _, err := io.Copy(stream, in); err == nil {
			cancel()
		}
	}()
	_, err = io.Copy(out, stream)
	if ctx.Err() == nil {
		return err
	}
	return nil
}
