package vm_test

import (
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

func TestPostgresCachesFollowTheSize(t *testing.T) {
	h := vmtest.New(t)
	h.Do("run", h.Image(vmtest.Postgres), "--memory", "512Mi:2Gi", "--autoscale", "--detach")
	const vm = vmtest.Postgres
	// Equal bounds force a size.
	resize := func(size string) {
		t.Helper()
		h.Do("autoscale", vm, "--memory", size+":"+size)
		h.Await("the size "+size, func() bool { return h.VM(vm).Status.MemorySize.String() == size })
	}
	h.AwaitLog(vm, `"effective_cache_size" changed to "393216kB"`)

	freeze := func(value string) {
		h.Do("exec", vm, "-u", "root", "--", "sh", "-c", "echo "+value+" >/sys/fs/cgroup/workload/run-0/cgroup.freeze")
	}
	// From here on only the server's own user gets in.
	h.Sh(vm, `cd $PGDATA && echo 'local all all peer' >pg_hba.conf && kill -HUP $(head -1 postmaster.pid)`)
	freeze("1")
	resize("2Gi")
	freeze("0")
	h.AwaitLog(vm, `"effective_cache_size" changed to "1572864kB"`)
	resize("1Gi")
	h.AwaitLog(vm, `"effective_cache_size" changed to "786432kB"`)

	// Stock Postgres keeps settings that it does not know, and so substitutes for Neon's.
	h.Sh(vm, `cd $PGDATA && printf 'neon.max_file_cache_size=1GB\nneon.file_cache_size_limit=0\n' >>postgresql.conf &&
		kill -HUP $(head -1 postmaster.pid)`)
	h.AwaitLog(vm, `"neon.file_cache_size_limit" changed to "0"`)
	resize("512Mi")
	h.Await("explain to give the limit", func() bool {
		return strings.Contains(h.Do("explain", vm), "neon.file_cache_size_limit is 141Mi")
	})
	h.Await("the limit to be in force, and the agent to be gone", func() bool {
		return h.Do("exec", vm, "--", "psql", "-Atc", `SELECT current_setting('neon.file_cache_size_limit'), count(*)
			FROM pg_stat_activity WHERE application_name = 'bellows-agent'`) == "141MB|0"
	})
}
