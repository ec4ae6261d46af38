package translate

import (
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// EnvSources returns the ConfigMaps and Secrets that give a guest variables. The driver adds their directories.
func EnvSources(g *v1.Guest) (all []runnerapi.EnvSource) {
	for _, s := range g.EnvSources() {
		object, optional := s.Disk.FileSource()
		all = append(all, runnerapi.EnvSource{
			Disk: s.Disk.Name, Object: object, Variable: s.Variable, Key: s.Key, Prefix: s.Prefix,
			Required: !optional && s.Key != "",
		})
	}
	return all
}
