package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
)

// serve answers each line on a port, over TCP and UDP, with its client's address and the line. With "4:" before the
// port, it does not listen on IPv6.
func serve(port string) {
	version := ""
	if rest, only4 := strings.CutPrefix(port, "4:"); only4 {
		version, port = "4", rest
	}
	who := func(a net.Addr) netip.Addr { return netip.MustParseAddrPort(a.String()).Addr().Unmap() }
	listener, udp := must(net.Listen("tcp"+version, ":"+port)), must(net.ListenPacket("udp"+version, ":"+port))
	fmt.Println("serving", port)
	go func() {
		for buf := make([]byte, 1<<16); ; {
			if n, client, err := udp.ReadFrom(buf); err == nil {
				_, _ = udp.WriteTo(fmt.Appendf(nil, "%s %s", who(client), buf[:n]), client)
			}
		}
	}()
	for {
		conn := must(listener.Accept())
		go func() {
			defer conn.Close()
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				fmt.Fprintln(conn, who(conn.RemoteAddr()), lines.Text())
			}
		}()
	}
}

// dial joins standard input and output to NETWORK://ADDRESS, until either ends.
func dial(url string) {
	network, address, _ := strings.Cut(url, "://")
	conn := must(net.Dial(network, address))
	go func() {
		_, _ = io.Copy(conn, os.Stdin)
		os.Exit(0)
	}()
	must(io.Copy(os.Stdout, conn))
}

func serveDNS(address string) {
	conn := must(net.ListenPacket("udp4", address+":53"))
	fmt.Println("serving names")
	for buf := make([]byte, 1<<16); ; {
		var m dnsmessage.Message
		n, client, err := conn.ReadFrom(buf)
		if err != nil || m.Unpack(buf[:n]) != nil || len(m.Questions) != 1 {
			continue
		}
		m.Response = true
		if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
			m.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class},
				Body:   &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()},
			}}
		}
		_, _ = conn.WriteTo(must(m.Pack()), client)
	}
}
