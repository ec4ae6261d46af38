// Package login is what an SSH server does inside its host: the subcommands that package
// guestcmd names. Each runs as a process of its own, with the user's rights.
package login

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/pkg/sftp"

	"github.com/bellows-vm/bellows/internal/guestcmd"
)

// Run carries out a subcommand.
func Run(name string, args []string) error {
	switch {
	case name == guestcmd.Login && len(args) <= 1:
		return shell(args)
	case name == guestcmd.SFTP && len(args) == 0:
		return serveFiles()
	case name == guestcmd.Connect && len(args) == 1:
		return connect(args[0])
	case name == guestcmd.Signal && len(args) == 2:
		return signal(args[0], args[1])
	default:
		return fmt.Errorf("there is no subcommand %q with %d arguments", name, len(args))
	}
}

func serveFiles() error {
	enter(account())
	server, err := sftp.NewServer(struct {
		io.Reader
		io.WriteCloser
	}{os.Stdin, os.Stdout})
	if err == nil {
		err = server.Serve()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func connect(address string) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	if _, err := os.Stdout.WriteString(guestcmd.Connected); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(conn, os.Stdin)
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	_, err = io.Copy(os.Stdout, conn)
	return err
}
