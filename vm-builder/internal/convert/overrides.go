package convert

import (
	"cmp"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/bellows-vm/bellows/proto/vmimage"
)

// Overrides replace parts of a source's configuration. A zero field keeps the source's value, and an empty list that is
// not nil clears it.
type Overrides struct {
	Entrypoint []string
	Cmd        []string
	// Env holds NAME=value pairs, which replace those of the same name.
	Env        []string
	User       string
	WorkingDir string
	StopSignal string
}

func (o Overrides) apply(base v1.Config) vmimage.Config {
	c := vmimage.Config{
		Entrypoint:  base.Entrypoint,
		Cmd:         base.Cmd,
		Env:         slices.Clone(base.Env),
		User:        cmp.Or(o.User, base.User),
		WorkingDir:  cmp.Or(o.WorkingDir, base.WorkingDir),
		StopSignal:  cmp.Or(o.StopSignal, base.StopSignal),
		HealthCheck: healthCheck(base),
	}
	if o.Entrypoint != nil {
		// As in Docker, this also clears the command, which was arguments for another program.
		c.Entrypoint, c.Cmd = o.Entrypoint, nil
	}
	if o.Cmd != nil {
		c.Cmd = o.Cmd
	}
	for _, pair := range o.Env {
		name, _, _ := strings.Cut(pair, "=")
		c.Env = slices.DeleteFunc(c.Env, func(old string) bool { return strings.HasPrefix(old, name+"=") })
		c.Env = append(c.Env, pair)
	}
	c.FormatVersion = c.OldestFormat()
	return c
}
