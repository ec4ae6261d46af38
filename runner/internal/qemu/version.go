package qemu

import (
	"context"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
)

var majorVersion = regexp.MustCompile(`\d+`)

// Major returns the first number in a QEMU's version, or 0.
func Major(version string) int {
	major, _ := strconv.Atoi(majorVersion.FindString(version))
	return major
}

// lastVersions has the version of each binary at its last start, which spares a wake from asking.
// A start that fails removes it, since QEMU may have been upgraded.
var lastVersions sync.Map

// namesThreadsOnRequest reports whether a binary needs debug-threads for its vCPUs to have names
// in top and perf. QEMU 11 always names them, and deprecates the option.
func namesThreadsOnRequest(ctx context.Context, binary string) bool {
	version, known := lastVersions.Load(binary)
	if !known {
		text, _ := exec.CommandContext(ctx, binary, "-version").Output() // Its start tells what is wrong.
		version = string(text)
	}
	major := Major(version.(string))
	return major > 0 && major < 11
}
