package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const recommendationResource = "scalingrecommendations"

// Recommendations returns those in the namespace.
func (c *Cluster) Recommendations(ctx context.Context) ([]v1.ScalingRecommendation, error) {
	list, err := c.recommendations.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, c.explain(err)
	}
	return list.Items, nil
}
