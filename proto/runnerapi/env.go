package runnerapi

// EnvSource is a ConfigMap or Secret that the runner reads variables from at each boot. Only it and the guest see
// their values.
type EnvSource struct {
	// Disk names the files in a snapshot, and Source is their directory, as for a Disk of kind Files.
	Disk   string `json:"disk"`
	Source string `json:"source,omitempty"`
	// Object is Kind/name, for messages.
	Object string `json:"object"`
	// Variable gets the value of Key. If both are empty, each key becomes a variable whose name starts with Prefix.
	Variable string `json:"variable,omitempty"`
	Key      string `json:"key,omitempty"`
	Prefix   string `json:"prefix,omitempty"`
	// Required keeps the VM from booting while Source has no file.
	Required bool `json:"required,omitempty"`
}
