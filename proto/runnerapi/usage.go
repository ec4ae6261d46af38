package runnerapi

// Usage is what a VM has been given, and what it has used.
type Usage struct {
	// Recent is what the guest has really used of late.
	Recent Size `json:"recent"`
}
