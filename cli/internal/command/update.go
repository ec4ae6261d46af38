package command

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/local"
)

func updateCommand(host *local.Host) *cobra.Command {
	cmd := &cobra.Command{
		Use: "update NAME -f FILE", Short: "Give a VM the ConfigMaps, Secrets and sizes of claims in a manifest", Args: oneName,
		Example: "  bellows update db -f vm.yaml",
	}
	path := cmd.Flags().StringP("filename", "f", "", "a manifest, or - for standard input")
	_ = cmd.MarkFlagRequired("filename")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, err := readManifest(cmd, *path)
		if err != nil {
			return err
		}
		disks, err := host.Update(cmd.Context(), args[0], file)
		if err == nil && disks == nil {
			return fmt.Errorf("%s has no ConfigMap, Secret or claim for VM %q; a volume cannot shrink", *path, args[0])
		}
		for _, d := range disks {
			when := ""
			if d.PersistentVolumeClaim == nil && (d.Watch == nil || !*d.Watch) {
				when = " from its next boot on, as it is not watched"
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s: disk %s is updated%s\n", args[0], d.Name, when)
		}
		if len(file.VMs) > 0 {
			warn(cmd, "update changes no VM's spec")
		}
		return err
	}
	return cmd
}
