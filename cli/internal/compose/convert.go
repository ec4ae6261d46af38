package compose

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/bellows-vm/bellows/internal/manifest"
)

type converter struct {
	project *types.Project
	// host has the files that the project names, under their absolute paths.
	host fs.FS
	out  manifest.Project
	// volumes maps the key of each of the project's volumes to its name on the host.
	volumes map[string]string
	// loopback lists the services with a port that Compose would publish on every address.
	loopback []string
}

// Convert returns the objects of a project, defaulted and validated. Its error has a line for each problem.
func Convert(project *types.Project, host fs.FS) (*manifest.Project, error) {
	c := converter{project: project, host: host, volumes: map[string]string{}}
	top, rest := place{problems: new([]error)}, *project
	c.out.Name = validName(take(&rest.Name))
	take(&rest.Volumes)
	c.declareVolumes(top.at("volumes"))
	for key, network := range sorted(take(&rest.Networks)) {
		checkNetwork(top.at("networks").at(key), network)
	}
	// These are checked where a service uses them.
	_, _ = take(&rest.Secrets), take(&rest.Configs)
	owners := map[string]string{}
	for key, s := range sorted(take(&rest.Services)) {
		p := top.at("services").at(key)
		vm := c.service(p, s)
		if other, taken := owners[vm.Name]; taken {
			p.refuse("its VM would have the name %s, as that of %s does", vm.Name, other)
		}
		owners[vm.Name], c.out.VMs = key, append(c.out.VMs, vm)
	}
	for _, s := range sorted(project.DisabledServices) {
		c.out.Inactive = append(c.out.Inactive, c.vmName(s))
	}
	top.refuseRest(rest)
	if len(c.loopback) > 0 {
		c.out.Warnings = append(c.out.Warnings, fmt.Sprintf("the ports of %s are published on 127.0.0.1, and not on every "+
			"address as by Compose: to serve other machines, write 0.0.0.0:HOST:GUEST", strings.Join(c.loopback, ", ")))
	}
	if err := errors.Join(*top.problems...); err != nil {
		return nil, err
	}
	return &c.out, nil
}

func sorted[M ~map[string]V, V any](m M) func(yield func(string, V) bool) {
	return func(yield func(string, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(m)) {
			if !yield(key, m[key]) {
				return
			}
		}
	}
}

func (c *converter) vmName(s types.ServiceConfig) string {
	return validName(cmp.Or(s.ContainerName, c.project.Name+"-"+s.Name))
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// validName turns one of Compose's names into a DNS label. A name that is valid, with dots too, stays as it is.
func validName(name string) string {
	const most = validation.DNS1123LabelMaxLength
	if len(name) <= most && len(validation.IsDNS1123Subdomain(name)) == 0 {
		return name
	}
	valid := strings.Trim(notInName.ReplaceAllString(strings.ToLower(name), "-"), "-")
	if len(valid) > most || valid == "" {
		hash := shortHash(name)
		return strings.TrimLeft(valid[:min(len(valid), most-len(hash)-1)]+"-"+hash, "-")
	}
	return valid
}

func shortHash(text string) string { return fmt.Sprintf("%.4x", sha256.Sum256([]byte(text))) }
