package command

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

// outputFormat is the value of --output.
type outputFormat string

const (
	asJSON outputFormat = "json"
	asYAML outputFormat = "yaml"
	asWide outputFormat = "wide"
	asName outputFormat = "name"
)

type formatValue struct {
	format  *outputFormat
	allowed []string
}

func (v formatValue) String() string { return string(*v.format) }
func (formatValue) Type() string     { return "format" }

func (v formatValue) Set(value string) error {
	if !slices.Contains(v.allowed, value) {
		return fmt.Errorf("use %s", v.choices())
	}
	*v.format = outputFormat(value)
	return nil
}

func (v formatValue) choices() string {
	last := len(v.allowed) - 1
	return strings.Join(v.allowed[:last], ", ") + " or " + v.allowed[last]
}

// outputFlag allows json and yaml, and any more.
func outputFlag(cmd *cobra.Command, more ...outputFormat) *outputFormat {
	v := formatValue{format: new(outputFormat)}
	for _, f := range append(more, asJSON, asYAML) {
		v.allowed = append(v.allowed, string(f))
	}
	cmd.Flags().VarP(v, "output", "o", "print as "+v.choices())
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(v.allowed, cobra.ShellCompDirectiveNoFileComp))
	return v.format
}

// whole reports whether the format has all of an object.
func (f outputFormat) whole() bool { return f == asJSON || f == asYAML }

func (f outputFormat) print(out io.Writer, object any) error {
	if f == asJSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(object)
	}
	data, err := yaml.Marshal(object)
	if err == nil {
		_, err = out.Write(data)
	}
	return err
}
