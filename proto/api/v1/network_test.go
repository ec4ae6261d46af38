package v1

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestValidateNetwork(t *testing.T) {
	for text, want := range map[string]string{
		`publish: [{port: 1, hostIP: 0.0.0.0}, {port: 1, hostIP: "::"}, {port: 1, protocol: UDP}]`: "[]",
		`publish: [{port: 1, hostPort: 0}, {port: 2, hostPort: 0}]`:                                "[]",
		`private: [{name: shop_default, aliases: [My_DB, db.local]}]`:                              "[]",
		`publish: [{port: 1}, {port: 2, hostPort: 1, hostIP: 0.0.0.0}]`: "publish[1]: Invalid value: " +
			`"0.0.0.0:1->2/tcp": uses the same host port as 127.0.0.1:1->1/tcp`,
		`publish: [{port: 1, hostIP: localhost}]`: "publish[0].hostIP: Invalid",
		`publish: [{port: 1, hostPort: 65536}]`:   "publish[0].hostPort: Invalid",
		`publish: [{hostPort: 1}]`:                "publish[0].port: Invalid",
		`private: [{name: ../x}]`:                 "private[0].name: Invalid",
		`private: [{name: a, aliases: [a/b]}]`:    "private[0].aliases[0]: Invalid",
		`private: [{name: a}, {name: a}]`:         "private[1].name: Duplicate",
	} {
		vm := &VirtualMachine{}
		vm.Name, vm.Spec.Guest.RootDisk.Image = "db", "postgres"
		if err := yaml.UnmarshalStrict([]byte(text), &vm.Spec.Network); err != nil {
			t.Fatal(err)
		}
		vm.Default()
		if got := fmt.Sprint(vm.Validate()); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}
