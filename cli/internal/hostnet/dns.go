package hostnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"
)

const (
	dnsPort = 53
	// nameTTL is short, because a VM that is removed and created again has another address.
	nameTTL = 5
	// maxQueries bounds what a guest can make its supervisor hold.
	maxQueries     = 64
	forwardTimeout = 4 * time.Second
)

// serveDNS answers the guest's queries for members' names. It forwards others if the guest has outbound traffic.
func serveDNS(resolve func(name string) []netip.Addr, outbound bool) error {
	// A supervisor that is not root lacks the capability for a low port. Root needs no setting.
	_ = setSysctl("ipv4/ip_unprivileged_port_start", "0")
	address := netip.AddrPortFrom(gateway.Addr(), dnsPort).String()
	udp, err1 := net.ListenPacket("udp4", address)
	tcp, err2 := net.Listen("tcp4", address)
	if err := errors.Join(err1, err2); err != nil {
		return fmt.Errorf("serve the names of the private network: %w", err)
	}
	forwarding := make(chan struct{}, maxQueries)
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := answer(query, resolve)
		if reply.Rcode == dns.RcodeNameError && outbound {
			select {
			case forwarding <- struct{}{}:
				reply = forward(query, w.LocalAddr().Network())
				<-forwarding
			default:
				return
			}
		}
		reply.Compress = true
		_ = w.WriteMsg(reply)
	})
	for _, s := range []*dns.Server{
		{Handler: handler, PacketConn: udp}, {Handler: handler, Listener: netutil.LimitListener(tcp, maxQueries)},
	} {
		go s.ActivateAndServe() //nolint:errcheck // It lasts as long as the process.
	}
	return nil
}

// answer takes a query with one question, which is all that the server accepts.
func answer(query *dns.Msg, resolve func(name string) []netip.Addr) *dns.Msg {
	question, reply := query.Question[0], new(dns.Msg).SetReply(query)
	reply.Authoritative, reply.RecursionAvailable = true, true
	addresses := resolve(strings.TrimSuffix(question.Name, "."))
	if addresses == nil {
		reply.Rcode = dns.RcodeNameError
	} else if question.Qtype == dns.TypeA {
		for _, a := range addresses {
			header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: nameTTL}
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: a.AsSlice()})
		}
	}
	return reply
}

func forward(query *dns.Msg, network string) *dns.Msg {
	client := dns.Client{Net: network, Timeout: forwardTimeout, Dialer: dialerFrom(network, gateway.Addr())}
	client.Dialer.Timeout = forwardTimeout
	reply, _, err := client.Exchange(query, netip.AddrPortFrom(passtResolver, dnsPort).String())
	if err != nil {
		return new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	}
	return reply
}
