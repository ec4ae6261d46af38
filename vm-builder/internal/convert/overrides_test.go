package convert

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/bellows-vm/bellows/proto/vmimage"
)

func TestOverrides(t *testing.T) {
	base := v1.Config{Entrypoint: []string{"init"}, Cmd: []string{"serve"}, Env: []string{"A=1", "AB=2"}, User: "app"}
	for name, c := range map[string]struct {
		overrides Overrides
		change    func(*vmimage.Config)
	}{
		"none":                 {Overrides{}, func(*vmimage.Config) {}},
		"user":                 {Overrides{User: "0"}, func(c *vmimage.Config) { c.User = "0" }},
		"an empty list clears": {Overrides{Cmd: []string{}}, func(c *vmimage.Config) { c.Cmd = []string{} }},
		"entrypoint clears cmd": {Overrides{Entrypoint: []string{"sh"}}, func(c *vmimage.Config) {
			c.Entrypoint, c.Cmd = []string{"sh"}, nil
		}},
		"variables by name": {Overrides{Env: []string{"A=x=y"}}, func(c *vmimage.Config) {
			c.Env = []string{"AB=2", "A=x=y"}
		}},
	} {
		want := vmimage.Config{
			FormatVersion: 1, Entrypoint: []string{"init"}, Cmd: []string{"serve"}, Env: []string{"A=1", "AB=2"}, User: "app",
		}
		c.change(&want)
		if diff := cmp.Diff(want, c.overrides.apply(base)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}
