package vm_test

import (
	"fmt"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

func TestAgentLogsInToPostgresWithEachKindOfPassword(t *testing.T) {
	h := vmtest.New(t)
	// The accent is a character of its own, which SCRAM joins to its letter and MD5 does not.
	h.Do("run", h.Image(vmtest.Postgres), "--memory", "512Mi:2Gi", "--autoscale", "--detach", "--env",
		"POSTGRES_PASSWORD=cafe\u0301")
	const vm = vmtest.Postgres
	h.AwaitLog(vm, `"effective_cache_size" changed to "393216kB"`)

	for i, c := range []struct{ method, stored string }{{"scram-sha-256", "scram-sha-256"},
		{"md5", "md5"}, {"password", "md5"}} {
		h.Sh(vm, fmt.Sprintf(`cd $PGDATA && printf 'local all all %s\nhost all all 127.0.0.1/32 trust\n' >pg_hba.conf &&
			psql -h 127.0.0.1 -c "SET password_encryption = '%s'" \
			-c "ALTER ROLE postgres PASSWORD '$POSTGRES_PASSWORD'" -c 'SELECT pg_reload_conf()'`,
			c.method, c.stored))
		mib := 1024 + 512*i
		h.Do("autoscale", vm, "--memory", fmt.Sprintf("%dMi:%[1]dMi", mib))
		h.AwaitLog(vm, fmt.Sprintf(`"effective_cache_size" changed to "%dkB"`, mib*768))
	}
}
