package command

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/format"
	"github.com/bellows-vm/bellows/internal/repository"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// completionTimeout keeps an unresponsive cluster from freezing the shell.
const completionTimeout = 3 * time.Second

// completeNames sets up shell completion of VM names for every command whose usage has NAME.
func (p Program) completeNames() {
	for _, cmd := range p.Root.Commands() {
		words := strings.Fields(cmd.Use)
		switch {
		case cmd.HasSubCommands():
		case len(words) == 1:
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		case words[1] == "NAME" || words[1] == "[NAME]":
			cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
				if len(args) > 0 {
					return nil, cobra.ShellCompDirectiveNoFileComp
				}
				return p.names(cmd, nil, typed, ""), cobra.ShellCompDirectiveNoFileComp
			}
		case strings.Contains(words[1], "NAME..."):
			cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
				return p.names(cmd, args, typed, ""), cobra.ShellCompDirectiveNoFileComp
			}
		case strings.Contains(cmd.Use, "NAME:PATH"):
			// With nothing typed, or no such VM, the shell offers files.
			cmd.ValidArgsFunction = func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
				if names := p.names(cmd, nil, typed, ":"); typed != "" && names != nil {
					return names, cobra.ShellCompDirectiveNoSpace
				}
				return nil, cobra.ShellCompDirectiveDefault
			}
		}
	}
}

func (p Program) names(cmd *cobra.Command, taken []string, typed, suffix string) (names []string) {
	if p.connect() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	vms, _ := p.backend.List(ctx, backend.Filter{})
	for _, vm := range vms {
		if strings.HasPrefix(vm.Name, typed) && !slices.Contains(taken, vm.Name) {
			names = append(names, cobra.CompletionWithDesc(vm.Name+suffix, format.Summary(&vm)))
		}
	}
	return names
}

// completer returns the names that start with what has been typed.
type completer func(cmd *cobra.Command, typed string) []string

// completeArgs completes the first arguments, each in its own way.
func completeArgs(each ...completer) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) (names []string, _ cobra.ShellCompDirective) {
		if len(args) < len(each) {
			names = each[len(args)](cmd, typed)
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

func (p Program) vmNames(cmd *cobra.Command, typed string) []string {
	return p.names(cmd, nil, typed, "")
}

func (c snapshotCommands) snapshotNames(cmd *cobra.Command, typed string) []string {
	return c.listNames(cmd, "", nil, typed)
}

func (c snapshotCommands) sourceNames(cmd *cobra.Command, typed string) []string {
	return append(c.vmNames(cmd, typed), c.snapshotNames(cmd, typed)...)
}

func (c snapshotCommands) backupNames(cmd *cobra.Command, typed string) []string {
	fallback := os.Getenv(repository.URLSetting)
	if inCluster(c.backend) {
		fallback = v1.DefaultRepository
	}
	if chosen := cmp.Or(cmd.Flag("repository").Value.String(), fallback); chosen != "" {
		return c.listNames(cmd, chosen, nil, typed)
	}
	return nil
}

func (c snapshotCommands) listNames(cmd *cobra.Command, from string, taken []string, typed string) (names []string) {
	if c.connect() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	all, _ := c.snapshots.ListSnapshots(ctx, from)
	for _, s := range all {
		if strings.HasPrefix(s.Name, typed) && !slices.Contains(taken, s.Name) {
			names = append(names, cobra.CompletionWithDesc(s.Name, "a snapshot of "+s.Status.VMName))
		}
	}
	return names
}

// completionCommand adds examples to cobra's command, and detaches it so that the caller can put it in a section.
func completionCommand(root *cobra.Command) *cobra.Command {
	root.InitDefaultCompletionCmd()
	cmd, _, _ := root.Find([]string{"completion"})
	root.RemoveCommand(cmd)
	cmd.Short = "Print a shell completion script for commands and VM names"
	cmd.Example = "  bellows completion bash >~/.local/share/bash-completion/completions/bellows"
	offline(cmd).RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	for _, shell := range cmd.Commands() {
		offline(shell).Example = "  bellows completion " + shell.Name() + " >bellows." + shell.Name()
	}
	return cmd
}
