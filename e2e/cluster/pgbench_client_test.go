//go:build e2e

package cluster_test

import (
	"regexp"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

var busySecond = regexp.MustCompile(`progress: [0-9.]+ s, [1-9]`)

// startPgbench starts the pod "client". It does not reconnect.
func (s *namespace) startPgbench(address, clients string) {
	s.Helper()
	s.kubectl("run", "client", "--image="+cluster.PostgresImage, "--restart=Never", "--env=PGHOST="+address,
		"--env=PGUSER=postgres",
		"--command", "--", "sh", "-ec",
		"until pg_isready -q; do sleep 0.2; done; pgbench -qi -IdtGp; exec pgbench -n -T 86400 -P 1 -c "+clients)
}

// awaitCommits waits for a second with commits in it that began after this call.
func (s *namespace) awaitCommits() {
	s.Helper()
	busySeconds := func() int {
		out, _ := s.try("", "logs", "client")
		return len(busySecond.FindAllString(out, -1))
	}
	before := busySeconds()
	s.await("the client to commit", func() bool { return busySeconds() > before+1 })
}

// finishPgbench ends the client, and checks that it had no failure and the VM has its every commit.
func (s *namespace) finishPgbench(vm string) {
	s.Helper()
	// pgbench uses SIGALRM to end a timed run.
	s.kubectl("exec", "client", "--", "sh", "-c", "kill -ALRM 1")
	var pgbench corev1.Pod
	s.await("pgbench to end", func() bool {
		return s.get("client", &pgbench) && pgbench.Status.Phase != corev1.PodRunning
	})
	vmtest.Equal(s.T, "the client's pod", pgbench.Status.Phase, corev1.PodSucceeded)
	rows := s.bellows("exec", vm, "--", "psql", "-Atc", "select count(*) from pgbench_history")
	s.wantContains("pgbench's summary", s.kubectl("logs", "client"), "number of failed transactions: 0 ",
		"actually processed: "+rows+"\n")
}
