package convert

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func TestAHealthCheckIsKeptInFormat1(t *testing.T) {
	for _, c := range []struct{ test, shell, want string }{
		{"CMD,a,b c", "", `&{["a" "b c"] 1000 2000 3000 4}`},
		{"CMD-SHELL,a || b", "", `&{["/bin/sh" "-c" "a || b"] 1000 2000 3000 4}`},
		{"CMD-SHELL,a", "bash -ec", `&{["bash" "-ec" "a"] 1000 2000 3000 4}`},
		{"NONE", "", ""}, {"", "", ""}, {"OTHER,a", "", ""},
	} {
		config := Overrides{}.apply(v1.Config{Shell: strings.Fields(c.shell), Healthcheck: &v1.HealthConfig{
			Test: strings.Split(c.test, ","), Interval: time.Second, Timeout: 2 * time.Second, StartPeriod: 3 * time.Second,
			Retries: 4,
		}})
		got := ""
		if h := config.HealthCheck; h != nil {
			got = fmt.Sprintf("&{%q %d %d %d %d}", h.Command, h.Interval, h.Timeout, h.StartPeriod, h.Retries)
		}
		if got != c.want || config.FormatVersion != 1 {
			t.Errorf("%s gives %s in format %d, want %s", c.test, got, config.FormatVersion, c.want)
		}
	}
}
