package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ScalingRecommendation holds the history of a VM's use, and the sizes that follow from it. The
// controller keeps one, under the VM's name, for each VM that a ScalingPolicy selects.
//
// +kubebuilder:object:root=true
type ScalingRecommendation struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Recommended is unset in mode Observe, and until there is a history.
	Recommended *RecommendedSizes `json:"recommended,omitempty"`
}

// ScalingRecommendationList is a list of ScalingRecommendations.
//
// +kubebuilder:object:root=true
type ScalingRecommendationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ScalingRecommendation `json:"items"`
}

// RecommendedSizes are sizes that the VM can have.
type RecommendedSizes struct {
	// Min is the lower bound for autoscaling.
	Min Size `json:"min"`
	// Start is the size to boot with, or to keep without autoscaling.
	Start Size `json:"start"`
	// Max is the upper bound for autoscaling.
	Max Size `json:"max"`
	// Confidence grows with the length of the history.
	Confidence Confidence `json:"confidence"`
}

// Confidence is how far a recommendation can be relied on.
// +kubebuilder:validation:Enum=Low;Medium;High
type Confidence string

// The levels of confidence.
const (
	ConfidenceLow    Confidence = "Low"
	ConfidenceMedium Confidence = "Medium"
	ConfidenceHigh   Confidence = "High"
)
