package tour

import (
	"context"
	"os"

	"github.com/bellows-vm/bellows/e2e/demo/internal/picture"
	"github.com/bellows-vm/bellows/e2e/internal/host"
)

const pictureColumns, pictureRows = 100, 22

// watch opens bellows top on the VM and on two others, of which one sleeps.
func (t tour) watch(ctx context.Context) (*host.Terminal, error) {
	for _, args := range [][]string{
		{"run", name, "--name", "reports", "-d", "--memory", "512Mi"}, {"run", name, "--name", "staging", "-d", "--memory",
			"512Mi"}, {"suspend", "staging"},
	} {
		if _, err := t.host.Bellows(ctx, args...); err != nil {
			return nil, err
		}
	}
	return host.OpenTerminal(t.host.Command(ctx, "bellows", "top"), pictureColumns, pictureRows)
}

func savePicture(top *host.Terminal, file string) error {
	screen, err := top.Styled()
	if err != nil {
		return err
	}
	return os.WriteFile(file, picture.Draw(screen, pictureColumns, pictureRows), 0o644)
}
