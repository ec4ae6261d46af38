package command

import (
	"errors"
	"testing"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/kube"
	"github.com/bellows-vm/bellows/internal/fixture"
)

var programs = map[string]func() Program{
	"bellows": Bellows, "kubectl bellows": func() Program { return Kubectl(&kube.Cluster{}) },
}

func wantAccepted(t *testing.T, program string, invocations [][]string, err error) {
	t.Helper()
	if err != nil || len(invocations) == 0 {
		t.Errorf("there is no example of %s: %v", program, err)
	}
	for _, args := range invocations {
		cmd, rest, err := programs[program]().Root.Find(args)
		if err == nil {
			err = cmd.ParseFlags(rest)
		}
		if err == nil {
			err = errors.Join(cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		}
		if err != nil {
			t.Errorf("%s %q: %v", program, args, err)
		}
	}
}

func TestEveryCommandHasExamplesThatItAccepts(t *testing.T) {
	for name, program := range programs {
		var visit func(*cobra.Command)
		visit = func(cmd *cobra.Command) {
			if !cmd.Hidden {
				t.Run(cmd.CommandPath(), func(t *testing.T) {
					examples, err := fixture.Invocations(cmd.Example, name)
					wantAccepted(t, name, examples, err)
				})
			}
			for _, sub := range cmd.Commands() {
				visit(sub)
			}
		}
		visit(program().Root)
	}
}

func TestTheManualsCommandsAreAccepted(t *testing.T) {
	for name := range programs {
		documented, err := fixture.Documented("../../..", name)
		wantAccepted(t, name, documented, err)
	}
}

func TestExitCodes(t *testing.T) {
	t.Setenv("BELLOWS_HOME", t.TempDir())
	t.Setenv("KUBECONFIG", t.TempDir()+"/absent")
	for want, lines := range map[int][][]string{
		0:           {{"version"}, {"help", "ls"}, {"top", "--help"}},
		exitFailure: {{"get", "absent"}, {"cp", "absent:/a", "b"}, {"port-forward", "absent", "80"}},
		exitUsage: {{"nonesuch"}, {"help", "nonesuch"}, {"completion", "nonesuch"}, {"cp", "db:a", "-"}, {"ls", "-o",
			"xml"}, {"ls", "-l", "a b"}, {"cp", "a", "b"}, {"cp", "a:x", "b:y"}, {"port-forward", "db"}, {"doctor", "x"},
			{"snapshot", "create", "db"}, {"branch", "db"}, {"restore"}},
	} {
		for _, args := range lines {
			for name, program := range programs {
				p := program()
				p.Root.SetOut(t.Output())
				if got := p.Run(args); got != want {
					t.Errorf("%s %q ends with %d, want %d", name, args, got, want)
				}
			}
		}
	}
}
