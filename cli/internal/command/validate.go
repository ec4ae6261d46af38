package command

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/local"
	"github.com/bellows-vm/bellows/internal/manifest"
)

func validateCommand(b backend.Backend) *cobra.Command {
	cmd := &cobra.Command{
		Use: "validate -f FILE", Short: "Check a manifest, without needing QEMU, an image or a cluster", Args: cobra.NoArgs,
		Example: "  bellows validate -f vm.yaml",
	}
	paths := cmd.Flags().StringArrayP("filename", "f", nil, "a manifest, or - for standard input")
	_ = cmd.MarkFlagRequired("filename")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (failed error) {
		for _, path := range *paths {
			failed = errors.Join(failed, validate(cmd, path, !inCluster(b)))
		}
		return failed
	}
	return cmd
}

func validate(cmd *cobra.Command, path string, oneHost bool) error {
	file, err := readManifest(cmd, path)
	if err != nil {
		return err
	}
	if oneHost {
		warnings, problems := checkForOneHost(file)
		warn(cmd, warnings...)
		if len(problems) > 0 {
			return listProblems(path+" is not valid", problems...)
		}
	}
	count := len(file.Skipped)
	valid := func(kind, name string) {
		count++
		fmt.Fprintf(cmd.OutOrStdout(), "%s/%s is valid\n", kind, name)
	}
	for _, vm := range file.VMs {
		for _, refusal := range vm.Unsupported() {
			warnf(cmd, "%s/%s would not be run: %s: %s", vm.Kind, vm.Name, refusal.Field, refusal.Detail)
		}
		valid(vm.Kind, cmp.Or(vm.Name, vm.GenerateName))
	}
	for _, m := range file.Migrations {
		valid(m.Kind, cmp.Or(m.Name, m.GenerateName))
	}
	for _, s := range file.Snapshots {
		valid(s.Kind, cmp.Or(s.Name, s.GenerateName))
	}
	for _, p := range file.Policies {
		valid(p.Kind, cmp.Or(p.Name, p.GenerateName))
	}
	for _, c := range file.ConfigMaps {
		valid(c.Kind, c.Name)
	}
	for _, s := range file.Secrets {
		valid(s.Kind, s.Name)
	}
	for _, c := range file.Claims {
		valid(c.Kind, c.Name)
	}
	for _, other := range file.Skipped {
		fmt.Fprintf(cmd.OutOrStdout(), "%s is skipped\n", other)
	}
	if count == 0 {
		return fmt.Errorf("%s contains no objects", path)
	}
	return nil
}

// checkForOneHost finds what run would reject. A ConfigMap or Secret that is missing from the file may exist in a
// cluster, so it is an error only if the file has an unused one of that kind, which suggests a typo.
func checkForOneHost(file *manifest.File) (warnings []string, problems []error) {
	unused := local.UnusedSources(file)
	for _, vm := range file.VMs {
		where := vm.Kind + "/" + cmp.Or(vm.Name, vm.GenerateName)
		for _, refusal := range local.NeedsCluster(&vm.Spec) {
			warnings = append(warnings, fmt.Sprintf("%s needs a cluster: %s: %s", where, refusal.Field, refusal.Detail))
		}
		for _, d := range vm.Spec.Disks {
			source, optional := local.DiskSource(d)
			kind, _, _ := strings.Cut(source, "/")
			meant := slices.IndexFunc(unused, func(name string) bool { return strings.HasPrefix(name, kind+"/") })
			_, found, err := local.DiskFiles(d, file)
			switch {
			case err != nil:
				problems = append(problems, fmt.Errorf("%s: %w", where, err))
			case found || optional || source == "":
			case meant >= 0:
				problems = append(problems, fmt.Errorf("%s: disk %s needs %s, which is not in the file: did you mean %s?",
					where, d.Name, source, unused[meant]))
			default:
				warnings = append(warnings, fmt.Sprintf("%s needs a cluster: disk %s: on one host %s must be in the same file",
					where, d.Name, source))
			}
		}
	}
	return warnings, problems
}

// readManifest reads a file, or standard input for -, and prints its warnings.
func readManifest(cmd *cobra.Command, path string) (*manifest.File, error) {
	in := cmd.InOrStdin()
	if path == "-" {
		path = "standard input"
	} else {
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		in = f
	}
	file, err := manifest.Read(in)
	if err != nil {
		return nil, listProblems(path+" is not valid", err)
	}
	warn(cmd, file.Warnings...)
	return file, nil
}

func listProblems(title string, problems ...error) error {
	return fmt.Errorf("%s:\n  %s", title, strings.ReplaceAll(errors.Join(problems...).Error(), "\n", "\n  "))
}
