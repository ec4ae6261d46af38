package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/proto/history"
)

// ScalingRecommendation holds the history of a VM's use, and the sizes that follow from it. The
// controller keeps one, under the VM's name, for each VM that a ScalingPolicy selects.
//
// +kubebuilder:object:root=true
// +kubebuilder:printcolumn:name="CPUs",type=string,JSONPath=`.recommended.start.cpus`
// +kubebuilder:printcolumn:name="Memory",type=string,JSONPath=`.recommended.start.memory`
// +kubebuilder:printcolumn:name="Max CPUs",type=string,JSONPath=`.recommended.max.cpus`
// +kubebuilder:printcolumn:name="Max Memory",type=string,JSONPath=`.recommended.max.memory`
// +kubebuilder:printcolumn:name="Confidence",type=string,JSONPath=`.recommended.confidence`
// +kubebuilder:printcolumn:name="Unused",type=date,JSONPath=`.unusedSince`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ScalingRecommendation struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Recommended is unset in mode Observe, and until there is a history.
	Recommended *RecommendedSizes `json:"recommended,omitempty"`
	// History is the measured use behind the recommendation.
	History *UseHistory `json:"history,omitempty"`
	// UnusedSince is set while there is no such VM, or no policy selects it. After a grace
	// period the object is deleted.
	UnusedSince *metav1.Time `json:"unusedSince,omitempty"`
}

// UseHistoryFormat is the format of UseHistory that this release reads and writes.
const UseHistoryFormat = 1

// UseHistory is the measured use of all VMs that have had one name.
type UseHistory struct {
	// FormatVersion says how to read the rest. A controller leaves a later format alone.
	FormatVersion int32 `json:"formatVersion"`
	// Earlier is the sum of the boots before Boot.
	// +optional
	Earlier history.Use `json:"earlier,omitzero"`
	// Boot identifies the latest boot.
	Boot string `json:"boot,omitempty"`
	// Latest is the history of that boot, as of the last write. Its runner has a newer one.
	// +optional
	Latest history.Use `json:"latest,omitzero"`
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
