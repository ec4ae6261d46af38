package render

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestDeletingTheInstallFileTakesNothingThatVMsNeed(t *testing.T) {
	files, err := Install("../../chart")
	if err != nil {
		t.Fatal(err)
	}
	kinds := func(file string) string {
		return strings.Join(slices.Compact(regexp.MustCompile(`(?m)^kind: \w+`).FindAllString(files[file], -1)), ", ")
	}
	if got := kinds("crds.yaml"); got != "kind: Namespace, kind: CustomResourceDefinition" {
		t.Errorf("crds.yaml has %s", got)
	}
	if got := kinds("install.yaml"); regexp.MustCompile("Namespace|CustomResourceDefinition|Secret|Lease").
		MatchString(got) || !strings.Contains(got, "Deployment") {
		t.Errorf("install.yaml has %s", got)
	}
}
