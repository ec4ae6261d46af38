package system

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

// loopbackIndex is the same in every kernel. The other interfaces follow it.
const loopbackIndex = 1

// netSocket configures interfaces with ioctls. Netlink would run several times as much code, in the agent and in the
// kernel, all of which an emulated CPU must first translate.
type netSocket int

// ifreq is the kernel's struct of that name: an interface's name, and a union.
type ifreq[T any] struct {
	name  [unix.IFNAMSIZ]byte
	value T
	// The kernel copies the union's largest member, whichever is meant.
	_ [24]byte
}

// link is an interface's name.
type link [unix.IFNAMSIZ]byte

// hardwareAddress is a struct sockaddr that holds a MAC address.
type hardwareAddress struct {
	family uint16
	mac    [6]byte
}

// rtentry is the kernel's struct of that name.
type rtentry struct {
	_                          uintptr
	destination, gateway, mask unix.RawSockaddrInet4
	flags                      uint16
	_                          [3]uintptr
	device                     *link
	_                          [3]uintptr
}

func openNetSocket() (netSocket, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	return netSocket(fd), err
}

func (s netSocket) close() { unix.Close(int(s)) }

func configureNetwork(interfaces []guestapi.Interface) error {
	s, err := openNetSocket()
	if err != nil {
		return fmt.Errorf("configure the network: %w", err)
	}
	defer s.close()
	if err := s.setUp(link{'l', 'o'}, true); err != nil {
		return fmt.Errorf("bring up the loopback interface: %w", err)
	}
	for _, want := range interfaces {
		l, err := s.find(want.MAC)
		if err != nil {
			return err
		}
		if err := s.configure(l, want); err != nil {
			return fmt.Errorf("configure %s: %w", unix.ByteSliceToString(l[:]), err)
		}
	}
	return nil
}

func (s netSocket) find(mac string) (link, error) {
	want, err := net.ParseMAC(mac)
	for index := int32(loopbackIndex + 1); err == nil; index++ {
		named := ifreq[int32]{value: index}
		err = s.ioctl(unix.SIOCGIFNAME, unsafe.Pointer(&named))
		if err != nil {
			break
		}
		got := ifreq[hardwareAddress]{name: named.name}
		err = s.ioctl(unix.SIOCGIFHWADDR, unsafe.Pointer(&got))
		if err == nil && bytes.Equal(got.value.mac[:], want) {
			return named.name, nil
		}
	}
	return link{}, fmt.Errorf("no network interface has the address %s (%w): the kernel may lack virtio-net", mac, err)
}

func (s netSocket) configure(l link, want guestapi.Interface) error {
	if !want.Address.Addr().Is4() || want.Gateway.Is6() {
		return errors.New("its address and gateway must be IPv4")
	}
	var mtuErr error
	if want.MTU != 0 {
		mtuErr = s.ioctl(unix.SIOCSIFMTU, unsafe.Pointer(&ifreq[int32]{name: l, value: int32(want.MTU)}))
	}
	mask, _ := netip.AddrFromSlice(net.CIDRMask(want.Address.Bits(), 32))
	err := errors.Join(mtuErr, s.setAddress(unix.SIOCSIFADDR, l, want.Address.Addr()),
		s.setAddress(unix.SIOCSIFNETMASK, l, mask), s.setUp(l, true))
	if err == nil && want.Address6.IsValid() {
		err = s.configure6(l, want)
	}
	if err != nil || !want.Gateway.IsValid() {
		return err
	}
	if !want.Address.Contains(want.Gateway) {
		onLink := rtentry{
			destination: sockaddr(want.Gateway), mask: sockaddr(netip.AddrFrom4([4]byte{255, 255, 255, 255})),
			flags: unix.RTF_UP | unix.RTF_HOST, device: &l,
		}
		err = s.ioctl(unix.SIOCADDRT, unsafe.Pointer(&onLink))
	}
	all := sockaddr(netip.IPv4Unspecified())
	route := rtentry{
		destination: all, mask: all, gateway: sockaddr(want.Gateway), flags: unix.RTF_UP | unix.RTF_GATEWAY, device: &l,
	}
	return errors.Join(err, s.ioctl(unix.SIOCADDRT, unsafe.Pointer(&route)))
}

// in6Ifreq and in6Rtmsg are the kernel's structs of those names.
type (
	in6Ifreq struct {
		address    [16]byte
		bits, link int32
	}
	in6Rtmsg struct {
		_, _, gateway [16]byte
		_             [3]uint32
		_             uintptr
		flags         uint32
		link          int32
	}
)

func (s netSocket) configure6(l link, want guestapi.Interface) error {
	// Duplicate address detection would keep the address from working for a second.
	err := os.WriteFile("/proc/sys/net/ipv6/conf/"+unix.ByteSliceToString(l[:])+"/accept_dad", []byte("0"), 0)
	if err != nil {
		return fmt.Errorf("the kernel may lack IPv6: %w", err)
	}
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	index := ifreq[int32]{name: l}
	err = s.ioctl(unix.SIOCGIFINDEX, unsafe.Pointer(&index))
	address := in6Ifreq{want.Address6.Addr().As16(), int32(want.Address6.Bits()), index.value}
	route := in6Rtmsg{gateway: want.Gateway6.As16(), flags: unix.RTF_UP | unix.RTF_GATEWAY, link: index.value}
	return errors.Join(err, ioctl(fd, unix.SIOCSIFADDR, unsafe.Pointer(&address)),
		ioctl(fd, unix.SIOCADDRT, unsafe.Pointer(&route)))
}

func (s netSocket) setMAC(l link, text string) error {
	mac, err := net.ParseMAC(text)
	if err != nil {
		return err
	}
	request := ifreq[hardwareAddress]{name: l, value: hardwareAddress{family: unix.ARPHRD_ETHER}}
	copy(request.value.mac[:], mac)
	return s.ioctl(unix.SIOCSIFHWADDR, unsafe.Pointer(&request))
}

func (s netSocket) setAddress(request uintptr, l link, address netip.Addr) error {
	return s.ioctl(request, unsafe.Pointer(&ifreq[unix.RawSockaddrInet4]{name: l, value: sockaddr(address)}))
}

func (s netSocket) setUp(l link, up bool) error {
	flags := ifreq[uint16]{name: l}
	if err := s.ioctl(unix.SIOCGIFFLAGS, unsafe.Pointer(&flags)); err != nil {
		return err
	}
	flags.value &^= unix.IFF_UP
	if up {
		flags.value |= unix.IFF_UP
	}
	return s.ioctl(unix.SIOCSIFFLAGS, unsafe.Pointer(&flags))
}

func (s netSocket) ioctl(request uintptr, argument unsafe.Pointer) error {
	return ioctl(int(s), request, argument)
}

func sockaddr(address netip.Addr) unix.RawSockaddrInet4 {
	return unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: address.As4()}
}
