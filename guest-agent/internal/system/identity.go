package system

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/sockets"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// ChangeIdentity replaces the identity that Configure or an earlier call has set, and closes the connections that
// leave the guest. It returns the listeners that are bound to an address that the guest no longer has.
func ChangeIdentity(from, to guestapi.Identity) (unreachable []netip.AddrPort, err error) {
	if err := unix.Sethostname([]byte(to.Hostname)); err != nil {
		return nil, fmt.Errorf("set the host name: %w", err)
	}
	// A workload that has removed the file gets a new one.
	hosts, _ := os.ReadFile(filepath.Join(etcDir, "hosts"))
	for name, content := range changedEtcFiles(from, to, string(hosts)) {
		if err := writeEtcFile(name, content); err != nil {
			return nil, fmt.Errorf("change /etc/%s: %w", name, err)
		}
	}
	return changeNetwork(from.Interfaces, to.Interfaces)
}

// changedEtcFiles keeps the workload's own edits where it can.
func changedEtcFiles(from, to guestapi.Identity, hosts string) map[string]string {
	files := map[string]string{}
	if from.Hostname != to.Hostname {
		files["hostname"] = to.Hostname + "\n"
	}
	if from.ResolvConf != to.ResolvConf {
		files["resolv.conf"] = to.ResolvConf
	}
	if old, own := ownHost(from), ownHost(to); old != own {
		lines := slices.Collect(strings.Lines(hosts))
		if i := slices.Index(lines, old); i >= 0 {
			lines[i] = own
		} else {
			lines = slices.Insert(lines, 0, own)
		}
		files["hosts"] = strings.Join(lines, "")
	}
	return files
}

func changeNetwork(from, to []guestapi.Interface) (unreachable []netip.AddrPort, err error) {
	if len(from) != len(to) {
		return nil, fmt.Errorf("the guest has %d network interfaces, not %d", len(from), len(to))
	}
	s, err := openNetSocket()
	if err != nil {
		return nil, fmt.Errorf("change the network: %w", err)
	}
	defer s.close()
	links := make([]link, len(from))
	var lost []netip.Addr
	for i, old := range from {
		links[i], err = s.find(old.MAC)
		// This removes its routes and its IPv6 address, which comes from the MAC. And no RST can be sent to the peers of
		// the original.
		if err == nil && old != to[i] {
			err = s.setUp(links[i], false)
		}
		if err != nil {
			return nil, fmt.Errorf("change the network: %w", err)
		}
		if old.Address.Addr() != to[i].Address.Addr() {
			lost = append(lost, old.Address.Addr())
		}
	}
	unreachable, err = sockets.CloseExternal(lost)
	for i, l := range links {
		// Even setting the same MAC empties the neighbour table.
		failure := s.setMAC(l, to[i].MAC)
		if failure == nil && from[i] != to[i] {
			failure = s.configure(l, to[i])
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("configure %s: %w", unix.ByteSliceToString(l[:]), failure))
		}
	}
	return unreachable, err
}
