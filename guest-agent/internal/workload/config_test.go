package workload

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/vmimage"
)

func TestResolveCommandLine(t *testing.T) {
	for _, c := range []struct{ entrypoint, cmd, command, args, want string }{
		{"entry e", "cmd c", "", "", "entry e cmd c"},
		{"entry e", "cmd c", "", "a", "entry e a"},
		{"entry e", "cmd c", "own", "", "own"},
		{"entry e", "cmd c", "own", "a", "own a"},
		{"", "cmd c", "", "", "cmd c"},
		{"", "cmd c", "", "a", "a"},
		{"", "", "", "", ""},
	} {
		got, err := Resolve(
			vmimage.Config{Entrypoint: strings.Fields(c.entrypoint), Cmd: strings.Fields(c.cmd)},
			&guestapi.Boot{Workload: guestapi.Workload{Command: strings.Fields(c.command), Args: strings.Fields(c.args)}})
		if !slices.Equal(got.spec.Argv, strings.Fields(c.want)) || (err != nil) != (c.want == "") {
			t.Errorf("%+v: got %q, %v", c, got.spec.Argv, err)
		}
	}
}

func TestResolveEnvironment(t *testing.T) {
	got, err := Resolve(
		vmimage.Config{Cmd: []string{"sh"}, Env: []string{"PATH=/opt", "A=image", "B=image"}, WorkingDir: "srv", User: "pg"},
		&guestapi.Boot{Hostname: "db", Workload: guestapi.Workload{Env: []string{"B=vm"}, Restart: true}})
	if err != nil || !slices.Equal(got.spec.Env, []string{"PATH=/opt", "HOSTNAME=db", "A=image", "B=vm"}) ||
		got.spec.Dir != "/srv" || got.user != "pg" || !got.restart {
		t.Errorf("got %+v, %v", got, err)
	}
	got, err = Resolve(vmimage.Config{Cmd: []string{"sh"}}, &guestapi.Boot{})
	if err != nil || got.spec.Dir != "/" ||
		!slices.Contains(got.spec.Env, "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin") {
		t.Errorf("a bare image: got %+v, %v", got, err)
	}
}

func TestStopSignal(t *testing.T) {
	for text, want := range map[string]syscall.Signal{
		"": 15, "SIGINT": 2, "INT": 2, "sigquit": 3, "9": 9, "SIGRTMIN": 34, "SIGRTMIN+3": 37, "RTMAX-1": 63, "SIGRTMAX": 64,
		"SIGNOPE": 0, "SIG": 0, "0": 0, "-9": 0, "65": 0, "SIGRTMAX+1": 0,
	} {
		got, err := Resolve(vmimage.Config{Cmd: []string{"sh"}, StopSignal: text}, &guestapi.Boot{})
		if got.stopSignal != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %d, %v; want %d", text, got.stopSignal, err, want)
		}
	}
}

func TestOnlyARespawnCommandStandsInForTheProgram(t *testing.T) {
	for action, enough := range map[vmimage.Action]bool{vmimage.Respawn: true, vmimage.Once: false} {
		_, err := Resolve(vmimage.Config{Commands: []vmimage.Command{{Action: action}}}, &guestapi.Boot{})
		if (err == nil) != enough {
			t.Errorf("%s: got the error %v", action, err)
		}
	}
}
