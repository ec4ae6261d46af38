package command

import (
	"os/exec"
	"strings"
	"testing"
)

func TestAProxyCommandKeepsItsWords(t *testing.T) {
	const path = `/é a/it's "100%h" $(b) \`
	line, err := proxyCommand([]string{"printf", "%s", path})
	if err != nil {
		t.Fatal(err)
	}
	expanded := strings.NewReplacer("%%", "%", "%h", "host").Replace(line)
	if got, err := exec.Command("sh", "-c", expanded).Output(); string(got) != path {
		t.Errorf("%s prints %s: %v", line, got, err)
	}
	if _, err := proxyCommand([]string{"a\nb"}); err == nil {
		t.Error("a line break was accepted")
	}
}
