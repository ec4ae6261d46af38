package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/bellows-vm/bellows/cli/internal/session"
)

// forwarding joins a port here, or any free one if local is 0, to one in a guest.
type forwarding struct{ local, guest uint16 }

func parseForwarding(text string) (forwarding, error) {
	here, there, found := strings.Cut(text, ":")
	if !found {
		there = here
	} else if here == "" {
		here = "0"
	}
	local, err1 := strconv.ParseUint(here, 10, 16)
	guest, err2 := strconv.ParseUint(there, 10, 16)
	if err1 != nil || err2 != nil || guest == 0 {
		return forwarding{}, usageError("%q is not [LOCAL:]GUEST with TCP ports from 1 to 65535, such as 5432, 15432:5432 or :5432", text)
	}
	return forwarding{uint16(local), uint16(guest)}, nil
}

func portForwardCommand(b Backend) *cobra.Command {
	cmd := &cobra.Command{
		Use: "port-forward NAME [LOCAL:]GUEST...", Short: "Reach TCP ports of a VM from this machine, declared or not",
		Long: `Reach TCP ports of a VM from this machine, declared or not.

The guest sees connections from its own 127.0.0.1. An empty LOCAL is any free port. A
migration ends the connections that are open, and later ones follow the VM.`,
		Example: "  bellows port-forward db 5432\n  bellows port-forward db 15432:5432 :9187",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 2 {
				return errors.New("expected the name of a VM, and then ports")
			}
			return nil
		},
	}
	address := cmd.Flags().String("address", "127.0.0.1", "listen on this address")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var all []forwarding
		for _, text := range args[1:] {
			f, err := parseForwarding(text)
			if err != nil {
				return err
			}
			all = append(all, f)
		}
		if _, err := liveVM(cmd.Context(), b, args[0]); err != nil {
			return err
		}
		group, ctx := errgroup.WithContext(cmd.Context())
		for _, f := range all {
			listener, err := net.Listen("tcp", net.JoinHostPort(*address, strconv.Itoa(int(f.local))))
			if errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EACCES) {
				return fmt.Errorf("%w; :%d takes any free port", err, f.guest)
			} else if err != nil {
				return err
			}
			context.AfterFunc(ctx, func() { listener.Close() })
			fmt.Fprintf(cmd.OutOrStdout(), "Forwarding from %s -> %d\n", listener.Addr(), f.guest)
			group.Go(func() error {
				for {
					conn, err := listener.Accept()
					if err != nil {
						return err
					}
					go func() {
						if err := forward(ctx, b, args[0], f.guest, conn); err != nil && ctx.Err() == nil {
							warn(cmd, fmt.Sprintf("a connection to port %d: %v", f.guest, err))
						}
					}()
				}
			})
		}
		return group.Wait()
	}
	return cmd
}

func forward(ctx context.Context, b Backend, name string, port uint16, conn net.Conn) error {
	defer conn.Close()
	vm, err := liveVM(ctx, b, name)
	if err != nil {
		return err
	}
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	guest, err := session.Connect(ctx, b.Runner(vm), port)
	if err != nil {
		return err
	}
	go func() {
		_, err := io.Copy(guest, conn)
		if guest.Close(); clientGone(err) {
			hangUp()
		}
	}()
	if _, err = io.Copy(conn, guest); clientGone(err) || ctx.Err() != nil {
		return nil
	}
	return err
}

// clientGone tells a failure of the local connection from one of the guest's.
func clientGone(err error) bool {
	return errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
