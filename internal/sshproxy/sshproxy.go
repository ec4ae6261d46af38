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
	// Path asks for no key: whoever can reach it could as well exec.
	Path = "/ssh"
	// KeyedPath lets in only the key of the VM's Secret.
	KeyedPath = "/ssh-keyed"
)

// Proxy joins in and out to an endpoint until either side ends. It returns the runner's
// reason if that refuses or breaks off.
func Proxy(ctx context.Context, runner runnerapi.Dialer, path string, in io.Reader, out io.Writer) error {
	conn, err := runner.Dial(ctx, path)
	if err != nil {
		return err
	}
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	context.AfterFunc(ctx, func() { conn.Close() })
	stream := runnerapi.Bytes(conn)
	go func() {
		// After a failed write, the reason is still to be read.
		if _, err := io.Copy(stream, in); err == nil {
			leave()
		}
	}()
	if _, err := io.Copy(out, stream); ctx.Err() == nil {
		return err
	}
	return nil
}
