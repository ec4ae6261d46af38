package sshd

import (
	"testing"

	"golang.org/x/crypto/ssh"
)

func TestOnlyALocalClientReachesTheGuestsLoopback(t *testing.T) {
	for _, c := range []struct{ origin, host, want string }{
		{"127.0.0.1", "localhost", "localhost:5432"},
		{"::1", "127.0.0.1", "127.0.0.1:5432"},
		{"0.0.0.0", "::1", "[::1]:5432"},
		{"", "localhost", "localhost:5432"},
		{"10.77.0.2", "LocalHost.", "192.0.0.2:5432"},
		{"10.77.0.2", "127.0.0.2", "192.0.0.2:5432"},
		{"10.77.0.2", "0.0.0.0", "192.0.0.2:5432"},
		{"2001:db8::1", "::ffff:127.0.0.1", "192.0.0.2:5432"},
		{"10.77.0.2", "replica", "replica:5432"},
	} {
		agent := make(fakeAgent, 1)
		client := must(dial(t, Server{Agent: agent}))
		go func() {
			_, _, _ = client.OpenChannel("direct-tcpip", ssh.Marshal(struct {
				Host       string
				Port       uint32
				Origin     string
				OriginPort uint32
			}{c.host, 5432, c.origin, 40000}))
		}()
		if got := string((<-agent).Exec.Command[2]); got != c.want {
			t.Errorf("a client at %q that asks for %s is connected to %s, want %s", c.origin, c.host, got, c.want)
		}
		client.Close()
	}
}
