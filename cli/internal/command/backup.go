package command

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const repositoryHelp = "a directory or s3://BUCKET/PREFIX (default: $BELLOWS_REPOSITORY); " +
	"in a cluster, a Secret (default: " + v1.DefaultRepository + ")"

func (c snapshotCommands) backup() *cobra.Command {
	cmd := &cobra.Command{
		Use: "backup VM_OR_SNAPSHOT [NAME]", Short: "Send a VM or a snapshot to a repository, and print the backup's name",
		Long: `Send a VM or a snapshot to a repository, and print the backup's name.

A backup is compressed and encrypted, and only data that the repository lacks is sent. On one host,
$BELLOWS_REPOSITORY_PASSWORD has the password, and AWS's variables describe an S3 store.
To list and remove backups, give --repository to snapshot ls and snapshot rm.`,
		Args:    twoArgs("a VM or a snapshot, and optionally a name for the backup", 1),
		Example: "  bellows backup db\n  bellows backup db before-upgrade --repository backups", PreRunE: checkRepository,

		ValidArgsFunction: completeArgs(c.sourceNames),
	}
	var r backend.BackupRequest
	c.repositoryFlag(cmd, &r.Repository, repositoryHelp)
	cmd.Flags().BoolVar(&r.Memory, "memory", false, "include memory, so that a restore resumes, on a compatible CPU")
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		r.From, err = parseSource(args[0])
		if err != nil {
			return err
		}
		began := time.Now()
		r.Name = backend.BackupStem(r.From.Name) + "-" + began.UTC().Format(backend.BackupTimeLayout) + "-" + rand.String(4)
		if len(args) > 1 {
			r.Name = args[1]
		}
		made, err := withProgress(cmd, c.snapshots.Backup, r)
		if err != nil {
			return err
		} else if output.structured() {
			return output.print(cmd.OutOrStdout(), made)
		}
		notify(cmd, r.From.Name, "backed up its %s in %s (%s, which added %s to the repository)", contents(made),
			time.Since(began).Round(time.Millisecond), roughly(made.Status.Size), roughly(made.Status.Stored))
		fmt.Fprintln(cmd.OutOrStdout(), made.Status.BackupName)
		return nil
	}
	return cmd
}

func (c snapshotCommands) restore() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore BACKUP [VM]", Short: "Create a VM from a backup",
		Long: `Create a VM from a backup, and return once its workload runs. It never replaces a VM.

Under the original's name, which is the default, the VM takes the original's place, with its
labels, volume names, ports and backup schedule. Under another name it is like a branch.`,
		Args:    twoArgs("a backup, and optionally a name for the VM", 1),
		Example: "  bellows restore before-upgrade\n  bellows restore before-upgrade old-db --repository backups",
		PreRunE: checkRepository, ValidArgsFunction: completeArgs(c.backupNames),
	}
	var r backend.RestoreRequest
	var path string
	c.repositoryFlag(cmd, &r.Repository, repositoryHelp)
	if !inCluster(c.backend) {
		cmd.Flags().StringVarP(&path, "filename", "f", "",
			"a manifest with ConfigMaps and Secrets, which a cluster's backup lacks")
	}
	start := c.startFlags(cmd, &r.DisksOnly, &r.Publish)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		r.From = args[0]
		if len(args) > 1 {
			r.VM = args[1]
		}
		if path != "" {
			r.Sources, err = readManifest(cmd, path)
		}
		if err != nil {
			return err
		}
		return start(func() (*v1.VirtualMachine, error) { return withProgress(cmd, c.snapshots.RestoreBackup, r) })
	}
	return cmd
}

// describeBackups describes a VM's schedule, and how its latest backups ended.
func describeBackups(vm *v1.VirtualMachine, now time.Time) string {
	spec, status := vm.Spec.Backup, cmp.Or(vm.Status.Backup, &v1.BackupStatus{})
	if spec == nil {
		return ""
	}
	age := func(r *v1.BackupResult) string { return duration.HumanDuration(max(now.Sub(r.Time.Time), 0)) }
	parts := []string{fmt.Sprintf("%s, keeping %d", spec.Schedule, spec.Keep), "none has completed"}
	success, failure := status.LastSuccess, status.LastFailure
	if success != nil {
		parts[1] = fmt.Sprintf("the newest is %s, from %s ago", success.Name, age(success))
	}
	if failure != nil && (success == nil || failure.Name == success.Name || success.Time.Before(&failure.Time)) {
		parts = append(parts, fmt.Sprintf("the last attempt, %s ago, failed: %s", age(failure), failure.Message))
	}
	return strings.Join(parts, "; ")
}

// describeRestore describes a VM's latest restore.
func describeRestore(s *v1.RestoreStatus) string {
	if s == nil {
		return ""
	}
	return strings.TrimSuffix(fmt.Sprintf("%s (snapshot %s): %s", s.Phase, s.Request.Snapshot, s.Message), ": ")
}
