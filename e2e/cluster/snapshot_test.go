//go:build e2e

package cluster_test

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
	"github.com/bellows-vm/bellows/internal/sockets"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// startS3 starts a server for the rest of the test, and gives the namespace a repository in it.
func (s *namespace) startS3() *fixture.S3 {
	s.Helper()
	server := vmtest.Must(s.cluster.StartS3(s.ctx))(s.T)
	s.Cleanup(server.Close)
	s.createSecret(v1.DefaultRepository, server.Settings("test"))

	// This Secret describes the same repository to kubectl bellows, which runs outside the cluster's network.
	listener := vmtest.Must(net.Listen("tcp", "127.0.0.1:0"))(s.T)
	s.Cleanup(func() { listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if far, err := s.cluster.Dial(s.ctx, "cp", addressOf(server)); err == nil {
				go sockets.Join(s.ctx, near, far)
			} else {
				near.Close()
			}
		}
	}()
	settings := server.Settings("test")
	settings["AWS_ENDPOINT_URL"] = "http://" + listener.Addr().String()
	s.createSecret("from-outside", settings)
	return server
}

func addressOf(server *fixture.S3) netip.AddrPort {
	return netip.MustParseAddrPort(strings.TrimPrefix(server.Endpoint, "http://"))
}

func (s *namespace) createSecret(name string, data map[string]string) {
	s.Helper()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.name, Name: name}, StringData: data}
	vmtest.Must(0, s.cluster.Client.Create(s.ctx, secret))(s.T)
}

// inRepository returns the names of the backups in the repository of startS3, oldest first.
func (s *namespace) inRepository() string {
	s.Helper()
	return strings.Join(strings.Fields(s.bellows("snapshot", "ls", "--repository", "from-outside", "-o", "name")), " ")
}

func (s *namespace) wantRefusal(what string, parts []string, args ...string) {
	s.Helper()
	_, err := s.tryBellows(args...)
	s.wantContains(what, fmt.Sprint(err), parts...)
}

func snapshotOf(name, spec string) string {
	return fmt.Sprintf("{apiVersion: vm.neon.tech/v1, kind: VirtualMachineSnapshot, metadata: {name: %s}, spec: {%s}}",
		name, spec)
}

// backedUpPostgres runs on a node that has the label backup-test.
const backedUpPostgres = `
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: db}
spec:
` + lowCPURequest + `
  terminationGracePeriodSeconds: 1
  nodeSelector: {backup-test: here}
  service: {}
  guest:
    memorySlotSize: 256Mi
    rootDisk: {image: ` + cluster.PostgresVM + `}
    command: [sh, -c, "[ -d /data/pg ] || cp -a $PGDATA /data/pg; exec postgres -D /data/pg"]
    ports: [{port: 5432}]
    readinessProbe: {exec: {command: [pg_isready]}, periodSeconds: 1, timeoutSeconds: 30}
  disks:
    - {name: data, mountPath: /data, volumeClaimTemplate: {spec: {resources: {requests: {storage: 256Mi}}}}}
    - {name: password, mountPath: /password, secret: {secretName: password}}`

func TestABackupIsRestoredOnTheOtherNodeAndABranchDiverges(t *testing.T) {
	const (
		rows    = "select count(*), sum(hashtext(t::text)) from t"
		started = "select pg_postmaster_start_time()"
	)
	s := newParallelNamespace(t)
	s.createSecret("password", map[string]string{"password": "of the database"})
	s.kubectl("label", "node", "n1", "backup-test=here")
	t.Cleanup(func() { s.kubectl("label", "nodes", "--all", "backup-test-") })
	s.apply(backedUpPostgres)
	server := s.startS3()
	s.denyByDefault()
	s.apply(networkPolicy("repository", fmt.Sprintf("podSelector: {}, policyTypes: [Egress], egress: [{to: [{ipBlock: "+
		"{cidr: %s/32}}], ports: [{port: %d}]}]", addressOf(server).Addr(), addressOf(server).Port())))
	original := s.awaitSettled("db")
	sql := func(vm, query string) string { return s.bellows("exec", vm, "--", "psql", "-qAtc", query) }
	written := sql("db", "create table t as select n, md5(n::text) from generate_series(1, 20000) n; "+rows)
	s.wantContains("the rows", written, "20000|")

	t.Log(s.bellows("branch", "db", "dev"))
	vmtest.Equal(t, "the start of the branch's Postgres", sql("dev", started), sql("db", started))
	vmtest.Equal(t, "the branch's rows", sql("dev", rows), written)
	vmtest.Equal(t, "its name", s.sh("dev", "cat /proc/sys/kernel/hostname"), "dev")
	address := s.awaitSettled("dev").Status.ExtraNetIP
	addresses := s.sh("dev", "cat /proc/net/fib_trie") + "\n"
	if !strings.Contains(addresses, address+"\n") || strings.Contains(addresses, original.Status.ExtraNetIP+"\n") {
		t.Errorf("the branch should have %s and not %s: %s", address, original.Status.ExtraNetIP, addresses)
	}
	s.wantContains("the branch's rows", sql("dev", "delete from t where n > 5; "+rows), "5|")
	written = sql("db", "insert into t values (0, 'after the branch'); "+rows)
	s.wantContains("the original's rows", written, "20001|")
	s.wantContains("the branch's rows", sql("dev", rows), "5|")

	vmtest.Equal(t, "the backup's name", s.bellows("backup", "db", "nightly"), "nightly")
	wantOnlyReadersOfSecrets(s)
	visible := s.kubectl("get", "pods,neonvm,vmsnap,events", "-o", "yaml") + s.kubectl("logs", original.Status.PodName) +
		s.kubectl("logs", "-n", cluster.Namespace, "-l", "app.kubernetes.io/component=controller", "--tail=-1")
	for _, secret := range []string{"password of test", server.AccessKeyID, server.SecretAccessKey} {
		vmtest.Equal(t, "whether "+secret+" is shown", strings.Contains(visible, secret), false)
	}
	s.wantRefusal("another VM's snapshot", []string{`is of VM "db"`}, "snapshot", "restore", "dev", "nightly")
	s.bellows("snapshot", "restore", "dev", "nightly", "--force")
	vmtest.Equal(t, "the branch's rows after a rollback", sql("dev", rows), written)
	s.wantRefusal("a restore over the VM", []string{`VM "db" exists already`}, "restore", "nightly")

	s.kubectl("delete", "neonvm,pvc,vmsnap", "--all", "--timeout=3m")
	s.kubectl("label", "node", "n1", "backup-test-")
	s.kubectl("label", "node", "n2", "backup-test=here")
	vmtest.Equal(t, "the repository", s.inRepository(), "nightly")
	s.wantRefusal("a misspelt backup", []string{"does not exist", "[nightly]"}, "restore", "nighty")
	t.Log(s.bellows("restore", "nightly"))
	vmtest.Equal(t, "the restored rows", sql("db", rows), written)
	vmtest.Equal(t, "the nodes", original.Status.Node+" "+s.awaitSettled("db").Status.Node, "n1 n2")
	vmtest.Equal(t, "the node of its claim", s.volumeOf("data-db").Node, "n2")

	s.bellows("snapshot", "rm", "nightly", "--repository", v1.DefaultRepository)
	vmtest.Equal(t, "what is left", s.inRepository()+s.bellows("snapshot", "ls", "-o", "name"), "")
}

// wantOnlyReadersOfSecrets takes the VM db, which has the Secret password, and its snapshot nightly.
func wantOnlyReadersOfSecrets(s *namespace) {
	s.kubectl("create", "rolebinding", "editor", "--clusterrole=bellows-editor", "--user=editor")
	create := func(manifest string) error {
		_, err := s.try(manifest, "create", "--as=editor", "--dry-run=server", "-f", "-")
		return err
	}
	manifests := []string{
		snapshotOf("copy", "vmName: db"), smallVM("copy", "  restoreFrom: {snapshot: nightly}"),
		strings.Replace(backedUpPostgres, "{name: db}\nspec:", "{name: copy}\nspec:\n  backup: {schedule: '@daily'}", 1),
	}
	s.await("the role to apply", func() bool { return create(smallVM("copy", "")) == nil })
	for _, secret := range []string{"password", v1.DefaultRepository} {
		for _, manifest := range manifests {
			s.await("the editor to be refused Secret "+secret, func() bool {
				return strings.Contains(fmt.Sprint(create(manifest)), "editor may not get Secret "+secret)
			})
		}
		s.kubectl("create", "role", secret, "--verb=get", "--resource=secrets", "--resource-name="+secret)
		s.kubectl("create", "rolebinding", secret, "--role="+secret, "--user=editor")
	}
	for _, manifest := range manifests {
		s.await("the editor to be allowed", func() bool { return create(manifest) == nil })
	}
}
