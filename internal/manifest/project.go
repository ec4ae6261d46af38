package manifest

// ProjectLabel is on each VM of a Compose project.
const ProjectLabel = "vm.neon.tech/project"

// Project is the objects that are applied to a host together, from a manifest or a Compose file.
type Project struct {
	File
	// Name tells the project's VMs from others, so that one that has left the file can be found. It may be empty.
	Name string
	// Inactive names the VMs that are in the file, but are to be left as they are.
	Inactive []string
	// ExternalVolumes must exist already.
	ExternalVolumes []string
}
