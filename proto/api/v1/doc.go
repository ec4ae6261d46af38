// Package v1 holds the objects of the vm.neon.tech/v1 API, with the one implementation of
// their defaults and validation that the command line and the webhooks share.
//
// +kubebuilder:object:generate=true
// +groupName=vm.neon.tech
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

//go:generate go tool controller-gen object paths=.

// GroupVersion names this API.
var GroupVersion = schema.GroupVersion{Group: "vm.neon.tech", Version: "v1"}

// The kinds of this API.
const (
	KindVirtualMachine          = "VirtualMachine"
	KindVirtualMachineMigration = "VirtualMachineMigration"
	KindVirtualMachineSnapshot  = "VirtualMachineSnapshot"
	KindScalingPolicy           = "ScalingPolicy"
	KindScalingRecommendation   = "ScalingRecommendation"
)

// AddToScheme registers the kinds of this API.
func AddToScheme(s *runtime.Scheme) error {
	s.AddKnownTypes(GroupVersion,
		&VirtualMachine{}, &VirtualMachineList{}, &VirtualMachineMigration{}, &VirtualMachineMigrationList{},
		&VirtualMachineSnapshot{}, &VirtualMachineSnapshotList{},
		&ScalingPolicy{}, &ScalingPolicyList{}, &ScalingRecommendation{}, &ScalingRecommendationList{})
	metav1.AddToGroupVersion(s, GroupVersion)
	return nil
}

// TypeMeta returns the apiVersion and kind fields of an object of this API.
func TypeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: GroupVersion.String(), Kind: kind}
}
