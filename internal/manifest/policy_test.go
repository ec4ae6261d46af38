package manifest_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/internal/manifest"
)

func TestPoliciesAreReadAndRecommendationsSkipped(t *testing.T) {
	const text = `{apiVersion: vm.neon.tech/v1, kind: ScalingPolicy, metadata: {name: p},
  spec: {selector: {}, observationPeriod: 5m}}
---
{apiVersion: vm.neon.tech/v1, kind: ScalingRecommendation, metadata: {name: db}}`
	file, err := manifest.Read(strings.NewReader("---\n" + text))
	if err != nil || len(file.Policies) != 1 || file.Policies[0].Spec.Mode != "Recommend" ||
		!slices.Equal(file.Skipped, []string{"ScalingRecommendation/db"}) {
		t.Fatalf("got %+v and %v", file, err)
	}
	_, err = manifest.Read(strings.NewReader("---\n" + strings.Replace(text, "5m", "0s", 1)))
	if err == nil || !strings.Contains(err.Error(), "ScalingPolicy/p: spec.observationPeriod") {
		t.Errorf("got %v", err)
	}
}
