package supervisor

import (
	"errors"
	"net/netip"

	"github.com/bellows-vm/bellows/cli/internal/hostnet"
	"github.com/bellows-vm/bellows/cli/internal/store"
)

func guestOf(r store.Record) hostnet.Guest { return hostnet.GuestOf(r.VM.Spec.Network, r.Address) }

// assignAddress gives a VM that has joined its first private network an address that no other VM has.
func assignAddress(dir store.VMDir, record *store.Record) error {
	if len(record.VM.Spec.Network.Private) == 0 || record.Address.IsValid() {
		return nil
	}
	others, err := store.ListVMs(dir.Home())
	if err != nil {
		return err
	}
	used := map[netip.Addr]bool{{}: true}
	for _, other := range others {
		r, _ := other.Load() // One that cannot be read cannot run.
		used[r.Address] = true
	}
	for used[record.Address] {
		record.Address = hostnet.RandomPrivateAddress()
	}
	return dir.Save(*record)
}

// buildNetwork takes passt's socket from files if the VM has outbound traffic.
func (s *supervisor) buildNetwork(files *inherited) (err error) {
	guest := guestOf(s.record)
	s.network, err = hostnet.New(guest)
	if err == nil && guest.Outbound {
		err = s.network.Outbound(files.next())
	}
	if err != nil || !guest.Private.IsValid() {
		return err
	}
	var networks []hostnet.Membership
	for _, n := range s.record.VM.Spec.Network.Private {
		networks = append(networks, hostnet.Membership{
			Dir: store.NetworkDir(s.Dir.Home(), n.Name), Names: append([]string{s.Dir.Name()}, n.Aliases...),
		})
	}
	return s.network.Join(networks)
}

// publish starts serving the host's ports.
func (s *supervisor) publish() (err error) {
	for i, socket := range s.unpublished {
		err = errors.Join(err, s.ports.Publish(s.Published[i], socket))
	}
	s.unpublished = nil
	return err
}

// disconnect releases the host's ports, and the VM's names.
func (s *supervisor) disconnect() {
	for _, socket := range s.unpublished {
		socket.Close()
	}
	s.ports.Close()
	s.network.Leave()
}
