package vmtest

// The guest scripts of the upgrade tests, for a VM with a volume at /data.
const (
	// WriteState writes random data to memory and to the volume.
	WriteState = "head -c 4M /dev/urandom >/dev/shm/state; head -c 4M /dev/urandom >/data/state; sync"
	// MemoryState prints the boot ID and the checksum of the former, and VolumeState that of the latter.
	MemoryState = BootID + "; md5sum /dev/shm/state"
	VolumeState = "echo 3 >/proc/sys/vm/drop_caches; md5sum /data/state"
	// Format2Spec is a vm-builder spec that needs image format 2. Format2Log prints which of its parts have run.
	Format2Spec = `{shutdownHook: "echo hook >>/data/log",
  commands: [{name: boot, user: root, sysvInitAction: sysinit, shell: "echo boot >>/data/log"}]}`
	Format2Log = "cat /data/log"
)
