//go:build long

package vm_test

import (
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
)

// Debian's Postgres, with the official image's VOLUME, substitutes for postgres:17.
func TestTheFirstExampleKeepsItsData(t *testing.T) {
	h := vmtest.New(t)
	image := imageOf(t, vmtest.Must(fixture.PostgresImage(h.Ctx, io.Discard))(t))
	config := vmtest.Must(image.ConfigFile())(t).Config
	config.Volumes = map[string]struct{}{"/var/lib/postgresql/data": {}}
	h.Check(h.BuildImage(h.Ctx, sourceOf(h, vmtest.Must(mutate.Config(image, config))(t)), "postgres:17"))
	example := strings.Join(vmtest.Must(fixture.ReadPage("../..", "README.md"))(t).Blocks("sh"), "\n")
	example = strings.NewReplacer("\\\n", "", "-p 5432", "-p 0:5432").Replace(example)
	follow := func(command string) {
		h.Do(strings.Fields(regexp.MustCompile(`(?m)^bellows (` + command + ` [^#\n]*)`).FindStringSubmatch(example)[1])...)
	}
	query := func(sql string) string {
		h.Await("Postgres", func() bool { return h.Try("", "exec", "db", "--", "pg_isready").Code == 0 })
		return h.Do("exec", "db", "--", "psql", "-Atc", sql)
	}
	follow("run")
	query("create table kept as select 42")
	follow("rm")
	follow("run")
	vmtest.Equal(t, "the row", query("table kept"), "42")
}

func TestExamplePostgresOnAVolume(t *testing.T) {
	h := vmtest.New(t)
	// This is what the entry point of the official image does.
	const start = `command: [sh, -c, 'test -e $PGDATA/PG_VERSION || ` +
		`initdb --no-sync --pwfile $POSTGRES_PASSWORD_FILE; exec postgres -k /tmp']`
	run := func() {
		runExample(h, "postgres-volume.yaml", "postgres", "5432", "image: postgres-vm:latest",
			"image: "+h.Image(vmtest.Postgres)+"\n    "+start)
	}
	run()
	h.Do("exec", "postgres", "--", "psql", "-c", "create table kept as select 42")
	h.Do("stop", "postgres")
	h.Do("rm", "postgres")
	run()
	vmtest.Equal(t, "the row", h.Do("exec", "postgres", "--", "psql", "-Atc", "table kept"), "42")
	if logs := h.Do("logs", "postgres"); !strings.Contains(logs, "database system was shut down at") {
		t.Errorf("Postgres was not shut down cleanly: %s", logs)
	}
}
