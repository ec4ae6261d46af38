package convert

import (
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/proto/vmimage"
)

// healthCheck returns nil for NONE, and as Docker does, for a test that is empty or of an unknown kind.
func healthCheck(image v1.Config) *vmimage.HealthCheck {
	h := image.Healthcheck
	if h == nil || len(h.Test) < 2 {
		return nil
	}
	check := &vmimage.HealthCheck{
		Command: h.Test[1:], Interval: units.ToMillis(h.Interval), Timeout: units.ToMillis(h.Timeout),
		StartPeriod: units.ToMillis(h.StartPeriod), Retries: h.Retries,
	}
	switch h.Test[0] {
	case "CMD":
	case "CMD-SHELL":
		shell := image.Shell
		if len(shell) == 0 {
			shell = []string{vmimage.Shell, "-c"}
		}
		check.Command = append(slices.Clone(shell), strings.Join(h.Test[1:], " "))
	default:
		return nil
	}
	return check
}
