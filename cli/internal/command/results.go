package command

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// outputOf returns the value of a command's --output.
func outputOf(cmd *cobra.Command) outputFormat {
	if f := cmd.Flags().Lookup("output"); f != nil {
		return outputFormat(f.Value.String())
	}
	return ""
}

// textOut is where a command's report goes: standard output, unless --output needs that for the result.
func textOut(cmd *cobra.Command) io.Writer {
	if outputOf(cmd).structured() {
		return cmd.ErrOrStderr()
	}
	return cmd.OutOrStdout()
}

// emit prints a command's result, if --output asks for it.
func emit(cmd *cobra.Command, result any) error {
	if f := outputOf(cmd); f.structured() {
		return f.print(cmd.OutOrStdout(), result)
	}
	return nil
}

// emitEach prints the results of a command that was asked for that many: a list, unless that is one. The shape thus
// does not depend on how many have failed.
func emitEach[T any](cmd *cobra.Command, asked int, results []T) error {
	switch {
	case asked != 1:
		return emit(cmd, listOf(results))
	case len(results) == 1:
		return emit(cmd, results[0])
	default:
		return nil
	}
}

// listOf returns an object whose items are never null.
func listOf[T any](items []T) any {
	list := struct {
		APIVersion string `json:"apiVersion,omitempty"`
		Kind       string `json:"kind,omitempty"`
		Items      []T    `json:"items"`
	}{Items: append([]T{}, items...)}
	if _, areVMs := any(items).([]*v1.VirtualMachine); areVMs {
		list.APIVersion, list.Kind = v1.GroupVersion.String(), v1.KindVirtualMachine+"List"
	}
	return list
}

// returning gives cmd --output, and makes it call run and print the result.
func returning[T any](cmd *cobra.Command, run func(args []string) (T, error)) *cobra.Command {
	outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		result, err := run(args)
		if err != nil {
			return err
		}
		return emit(cmd, result)
	}
	return cmd
}

// forEach is like returning, but calls act for each argument, continuing after a failure.
func forEach[T any](cmd *cobra.Command, act func(name string) (T, error)) *cobra.Command {
	outputFlag(cmd)
	if cmd.Args == nil {
		cmd.Args = someNames
	}
	cmd.RunE = func(cmd *cobra.Command, names []string) (failed error) {
		var results []T
		for _, name := range names {
			result, err := act(name)
			if err == nil {
				results = append(results, result)
			}
			failed = errors.Join(failed, err)
		}
		return errors.Join(failed, emitEach(cmd, len(names), results))
	}
	return cmd
}

func someNames(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("expected the name of a VM")
	}
	return nil
}

// removal is the result of a command that deletes something.
type removal struct {
	Name string `json:"name"`
	// KeptVolumes still hold the data of a VM.
	KeptVolumes []string `json:"keptVolumes,omitzero"`
}

// reportRemoved reports a removal, unless that has failed.
func reportRemoved(cmd *cobra.Command, name string, err error) (removal, error) {
	if err == nil {
		report(cmd, name, "removed")
	}
	return removal{Name: name}, err
}
