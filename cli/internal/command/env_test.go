package command

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestStandardInputGivesOnlyOneKeyOfASecret(t *testing.T) {
	cmd := &cobra.Command{}
	cmd.SetIn(strings.NewReader("value"))
	_, err := readSecret(cmd, []string{"a=-", "b=-"}, nil, nil)
	if want := "--from-file b=-: standard input can be read only once"; fmt.Sprint(err) != want {
		t.Errorf("got %v, want %s", err, want)
	}
}
