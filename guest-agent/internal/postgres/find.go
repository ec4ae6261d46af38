package postgres

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

const defaultPort = 5432

// server is where a Postgres may be listening.
type server struct{ network, address string }

func findServers(config guestapi.Postgres, env []string) []server {
	// Without the list, loopback is still worth a try.
	sockets, _ := os.ReadFile("/proc/net/unix")
	return servers(string(sockets), config, env)
}

// servers reads /proc/net/unix, and returns the likeliest first.
func servers(sockets string, config guestapi.Postgres, env []string) []server {
	envPort, _ := strconv.ParseUint(lookup(env, "PGPORT"), 10, 16)
	port := strconv.Itoa(int(cmp.Or(config.Port, uint16(envPort), defaultPort)))
	var likely, others []server
	for line := range strings.Lines(sockets) {
		if !strings.Contains(line, ".s.PGSQL.") {
			continue
		}
		const flagsColumn, pathColumn, listening = 3, 7, "00010000"
		fields := strings.Fields(line)
		if len(fields) <= pathColumn || fields[flagsColumn] != listening {
			continue
		}
		address := strings.TrimSuffix(line[strings.Index(line, " "+fields[pathColumn])+1:], "\n")
		if path.Ext(address) == "."+port {
			likely = append(likely, server{"unix", address})
		} else if config.Port == 0 {
			others = append(others, server{"unix", address})
		}
	}
	if len(likely) == 0 {
		likely = []server{{"tcp", net.JoinHostPort("127.0.0.1", port)}}
	}
	return append(likely, others...)
}

// isLocalBackend tells a server from a pooler or proxy, whose server may be on another machine.
func isLocalBackend(procDir string, pid uint32) bool {
	name, _ := os.ReadFile(fmt.Sprintf("%s/%d/comm", procDir, pid))
	return strings.Contains(string(name), "postgres") || strings.Contains(string(name), "postmaster")
}

// login is a way in.
type login struct{ user, password, database string }

// logins returns those to try, in order. The variables are libpq's and the official image's.
func logins(config guestapi.Postgres, env []string) []login {
	imageUser := cmp.Or(lookup(env, "POSTGRES_USER"), "postgres")
	users := []string{config.User}
	if config.User == "" {
		users = []string{lookup(env, "POSTGRES_USER"), lookup(env, "PGUSER"), "postgres", "cloud_admin"}
	}
	var all []login
	for _, user := range users {
		l := login{user: user, database: cmp.Or(config.Database, "postgres")}
		if user == imageUser {
			l.password = lookup(env, "POSTGRES_PASSWORD")
		}
		if user == cmp.Or(lookup(env, "PGUSER"), user) {
			l.password = cmp.Or(l.password, lookup(env, "PGPASSWORD"))
		}
		// For SCRAM alone the server normalizes a password, and not if it has certain characters.
		for _, l.password = range []string{l.password, norm.NFKC.String(l.password)} {
			if user != "" && !slices.Contains(all, l) {
				all = append(all, l)
			}
		}
	}
	return all
}

func lookup(env []string, name string) string {
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}
