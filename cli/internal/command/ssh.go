package command

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/internal/dirs"
	"github.com/bellows-vm/bellows/internal/sshproxy"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const sshProxyName = "ssh-proxy"

// sshHost disables host key checks, because the connection to the runner is already authenticated and private.
const sshHost = `Host %s
  User root
  ProxyCommand %s
  StrictHostKeyChecking no
  UserKnownHostsFile /dev/null
  LogLevel ERROR
`

func sshConfigCommand(b backend.Backend) *cobra.Command {
	return &cobra.Command{
		Use: "ssh-config NAME", Short: "Print an SSH configuration for reaching a VM with ssh, scp and rsync", Args: oneName,
		Example: "  bellows ssh-config db >> ~/.ssh/config\n  scp dump.sql db:/tmp/",
		RunE: func(cmd *cobra.Command, args []string) error {
			vm, err := sshVM(cmd.Context(), b, args[0])
			if err != nil {
				return err
			}
			words, err := proxyArgs(cmd, vm)
			if err != nil {
				return err
			}
			proxy, err := proxyCommand(words)
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), sshHost, vm.Name, proxy)
			}
			return err
		},
	}
}

func sshProxyCommand(b backend.Backend) *cobra.Command {
	return &cobra.Command{
		Use: sshProxyName + " NAME", Hidden: true, Args: oneName,
		RunE: func(cmd *cobra.Command, args []string) error {
			vm, err := sshVM(cmd.Context(), b, args[0])
			if err != nil {
				return err
			}
			if !vm.Status.Phase.Live() {
				return backend.NotRunning(vm)
			}
			return sshproxy.Proxy(cmd.Context(), b.Runner(vm), sshproxy.Path, cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
}

// sshVM returns a VM, unless it has SSH turned off.
func sshVM(ctx context.Context, b backend.Backend, name string) (*v1.VirtualMachine, error) {
	vm, err := b.Get(ctx, name)
	if err == nil && vm.Spec.EnableSSH != nil && !*vm.Spec.EnableSSH {
		return nil, fmt.Errorf("SSH is turned off for VM %q (spec.enableSSH is false); exec works without it", name)
	}
	return vm, err
}

// proxyArgs returns a command line that finds the same VM from any directory and environment.
func proxyArgs(cmd *cobra.Command, vm *v1.VirtualMachine) ([]string, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	words := []string{self, sshProxyName, vm.Name}
	kubeconfig := cmd.Flag(kubeconfigFlag)
	if kubeconfig == nil {
		home, err := dirs.Home()
		return append([]string{"env", "BELLOWS_HOME=" + home}, words...), err
	}
	words = append(words, "--namespace="+vm.Namespace)
	if name := cmd.Flag(contextFlag).Value.String(); name != "" {
		words = append(words, "--"+contextFlag+"="+name)
	}
	if file := kubeconfig.Value.String(); file != "" {
		file, err = filepath.Abs(file)
		words = append(words, "--"+kubeconfigFlag+"="+file)
	} else if files := os.Getenv("KUBECONFIG"); files != "" {
		words = append([]string{"env", "KUBECONFIG=" + files}, words...)
	}
	return words, err
}

// proxyCommand quotes words for ssh, which expands %, and for the shell that it starts.
func proxyCommand(words []string) (string, error) {
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("/._-=:@", r)
	}
	var quoted []string
	for _, word := range words {
		if strings.ContainsFunc(word, unicode.IsControl) {
			return "", fmt.Errorf("an SSH configuration cannot contain %q, which has a control character", word)
		}
		if strings.ContainsFunc(word, special) {
			word = "'" + strings.NewReplacer("'", `'\''`, "%", "%%").Replace(word) + "'"
		}
		quoted = append(quoted, word)
	}
	return strings.Join(quoted, " "), nil
}
