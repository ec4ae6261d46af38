package command

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestEveryCommandThatReportsHasOutput(t *testing.T) {
	without := map[string]string{
		"logs": "the workload's bytes", "exec": "a command's bytes", "console": "a terminal", "cp": "a file's bytes",
		"port-forward": "runs until it is interrupted", "metrics": "Prometheus's format", "ssh-config": "ssh's format",
		"completion": "a shell's script", "help": "prose",
	}
	for _, program := range programs {
		var visit func(*cobra.Command)
		visit = func(cmd *cobra.Command) {
			_, excused := without[cmd.Name()]
			// Bellows itself runs the hidden commands that have no description.
			if excused || cmd.Hidden && cmd.Short == "" {
				return
			}
			if !cmd.HasSubCommands() && (cmd.Flags().Set("output", "json") != nil || cmd.Flags().Set("output", "yaml") != nil) {
				t.Errorf("%s lacks -o json or -o yaml", cmd.CommandPath())
			}
			for _, sub := range cmd.Commands() {
				visit(sub)
			}
		}
		visit(program().Root)
	}
}

func TestStandardOutputHasOnlyTheResult(t *testing.T) {
	t.Setenv("BELLOWS_HOME", t.TempDir())
	t.Chdir(t.TempDir())
	const manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}"
	if err := os.WriteFile("c.yaml", []byte(manifest), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		line, want string
		code       int
	}{
		{line: "volume ls", want: `{"items":[]}`},
		{line: "secret ls", want: `{"items":[]}`},
		{line: "image prune", want: `{"items":[]}`},
		{line: "top", want: `{"items":[]}`},
		{line: "version", want: `{"version":"`},
		{line: "validate -f c.yaml", want: `{"items":[{"file":"c.yaml","valid":true,"objects":["ConfigMap/c"]`},
		{line: "validate -f absent.yaml", want: `{"items":[{"file":"absent.yaml","valid":false,`, code: exitFailure},
		{line: "secret create s --from-literal a=b", want: `{"name":"s","keys":["a"]`},
		{line: "secret rm s", want: `{"name":"s"}`},
		{line: "volume create v --size 1Gi", want: `{"name":"v","sizeBytes":1073741824,`},
		{line: "volume rm absent v", want: `{"items":[{"name":"v"}]}`, code: exitFailure},
		{line: "stop a b", code: exitFailure,
			want: `{"apiVersion":"vm.neon.tech/v1","kind":"VirtualMachineList","items":[]}`},
		{line: "stop a", code: exitFailure},
		{line: "run image", code: exitUsage},
	} {
		var out strings.Builder
		p := Bellows()
		p.Root.SetOut(&out)
		p.Root.SetErr(t.Output())
		code := p.Run(slices.Concat(strings.Fields(step.line), []string{"-o", "json"}))
		got := strings.Join(strings.Fields(out.String()), "")
		if code != step.code || !strings.HasPrefix(got, step.want) || json.Valid([]byte(got)) != (step.want != "") {
			t.Errorf("%s ends with %d and prints %s", step.line, code, &out)
		}
	}
}
