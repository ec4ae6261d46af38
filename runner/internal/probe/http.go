package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/guest"
)

const (
	maxRedirects   = 10
	maxHeaderBytes = 64 << 10
)

func (t Target) get(ctx context.Context, port uint16, p runnerapi.HTTPProbe) (*Failure, error) {
	address, err := url.Parse(p.Path)
	if err != nil {
		address = &url.URL{Path: p.Path}
	}
	address.Scheme, address.Opaque, address.Host = "http", "", netip.AddrPortFrom(t.Address, port).String()
	if p.TLS {
		address.Scheme = "https"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"User-Agent": {"kube-probe/bellows"}, "Accept": {"*/*"}}
	maps.Copy(request.Header, p.Headers)
	request.Host = request.Header.Get("Host")

	response, err := t.client(ctx).Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if code := response.StatusCode; code < http.StatusOK || code >= http.StatusBadRequest {
		var body guest.Output
		_, _ = io.CopyN(&body, response.Body, guest.MaxOutput)
		return &Failure{Cause: fmt.Sprint("HTTP status ", code), Output: body.String()}, nil
	}
	return nil, nil
}

// client connects to the guest and nowhere else. As for the kubelet, a redirect to another
// host is a success and is not followed, and any certificate will do.
func (t Target) client(ctx context.Context) *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			// The transport's own context would outlast the probe.
			DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
				to, err := netip.ParseAddrPort(address)
				if err != nil {
					return nil, err
				}
				conn, err := t.dial(ctx, to.Port())
				if err == nil {
					context.AfterFunc(ctx, func() { conn.Close() })
				}
				return conn, err
			},
			TLSClientConfig:   &tls.Config{InsecureSkipVerify: true},
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes,
		},
		CheckRedirect: func(next *http.Request, before []*http.Request) error {
			if next.URL.Hostname() != t.Address.String() {
				return http.ErrUseLastResponse
			} else if len(before) >= maxRedirects {
				return errors.New("too many redirects")
			}
			return nil
		},
	}
}
