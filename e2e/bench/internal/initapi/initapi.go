// Package initapi is what the bare side's host and its init agree on. It is plain text, so
// that the init links next to nothing.
package initapi

// Files in the initramfs. Lists are separated by NUL.
const (
	ArgvFile = "argv"
	EnvFile  = "env"
	// UserFile holds a name from the image's /etc/passwd.
	UserFile = "user"
)

// Lines on the virtio-serial port. A request is a word, a space and a number. The init
// sends OK when it has executed the workload, and when each request has been met.
const (
	// AwaitMemory waits until MemTotal is so many bytes above what it was at boot.
	AwaitMemory = "memory"
	// OnlineCPU waits for the vCPU of that number to appear, and turns it on.
	OnlineCPU = "cpu"
	OK        = "ok"
)

// The addresses of the bridge and of the guest, in a range that is reserved for
// documentation. The init leaves the mask to the kernel, which makes it /24.
var (
	HostAddress  = [4]byte{192, 0, 2, 1}
	GuestAddress = [4]byte{192, 0, 2, 2}
)
