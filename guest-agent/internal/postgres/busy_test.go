package postgres

import "testing"

func TestRunningCommand(t *testing.T) {
	for title, want := range map[string]string{
		"postgres: app shop 192.0.2.1(40112) SELECT\x00\x00":           "SELECT",
		"postgres: 15/main: app shop [local] ALTER TABLE waiting  ":    "ALTER TABLE waiting",
		"postgres: app shop 192.0.2.1(40112) idle\x00":                 "",
		"postgres: app shop 192.0.2.1(40112) idle in transaction":      "",
		"postgres: app shop 192.0.2.1(40112) \x00":                     "",
		"postgres: walsender standby 192.0.2.1(5) streaming 0/3000148": "",
		"postgres: autovacuum worker shop":                             "",
		"psql\x00-c\x00postgres: a b [local] SELECT":                   "",
	} {
		if got := runningCommand(title); got != want {
			t.Errorf("%q: got %q, want %q", title, got, want)
		}
	}
}
