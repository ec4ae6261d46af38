package client_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/cli/client"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestOpenNeedsBellows(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if _, err := client.Open(client.Options{}); err == nil || !strings.Contains(err.Error(), "the bellows program") {
		t.Errorf("got %v", err)
	}
}

func second[T any](_ T, err error) error { return err }

func TestBadCallsAreRefusedAndChangeNothing(t *testing.T) {
	ctx, home := t.Context(), t.TempDir()
	c, err := client.Open(client.Options{Home: home, Program: "false"})
	if err != nil {
		t.Fatal(err)
	}
	named := func(name string) *v1.VirtualMachine {
		vm := &v1.VirtualMachine{}
		vm.Name, vm.Spec.Guest.RootDisk.Image = name, "busybox"
		return vm
	}
	badKey := client.RunOptions{ConfigMaps: []*corev1.ConfigMap{{Data: map[string]string{"../key": ""}}}}
	for _, step := range []struct {
		err  error
		want string
	}{
		{second(c.Run(ctx, named(""), client.RunOptions{})), "metadata.name"},
		{second(c.Run(ctx, named("../vm"), client.RunOptions{})), "metadata.name"},
		{second(c.Run(ctx, named("vm"), badKey)), "ConfigMap/: data"},
		{second(c.Wait(ctx, "vm", client.Goal{State: "redy"})), `"redy"`},
		{second(c.Apply(ctx, nil, client.ApplyOptions{})), "no file"},
		{second(c.Apply(ctx, []client.File{{Path: home + "/absent"}}, client.ApplyOptions{})), "no such file"},
		{c.Exec(ctx, "vm", client.ExecOptions{}), "no command"},
	} {
		if step.err == nil || !strings.Contains(step.err.Error(), step.want) {
			t.Errorf("got %v, want %s", step.err, step.want)
		}
	}
	for call, err := range map[string]error{
		"Get":      second(c.Get(ctx, "vm")),
		"Wait":     second(c.Wait(ctx, "vm", client.Goal{})),
		"Start":    second(c.Start(ctx, "vm", client.StartOptions{})),
		"Restart":  second(c.Restart(ctx, "vm", client.StartOptions{})),
		"Stop":     second(c.Stop(ctx, "vm", client.StopOptions{})),
		"Remove":   second(c.Remove(ctx, "vm", client.RemoveOptions{})),
		"Scale":    second(c.Scale(ctx, "vm", client.ScaleOptions{CPUs: 1000})),
		"Suspend":  second(c.Suspend(ctx, "vm", client.SleepOptions{})),
		"Resume":   second(c.Resume(ctx, "vm", client.SleepOptions{})),
		"Migrate":  second(c.Migrate(ctx, "vm", client.MigrateOptions{})),
		"Rollback": second(c.Rollback(ctx, "vm", client.PlanOptions{})),
		"Events":   second(c.Events(ctx, "vm")),
		"Logs":     c.Logs(ctx, "vm", t.Output(), client.LogOptions{}),
		"Exec":     c.Exec(ctx, "vm", client.ExecOptions{Command: []string{"true"}}),
	} {
		if !errors.Is(err, client.ErrNotFound) {
			t.Errorf("%s of an absent VM: %v", call, err)
		}
	}
	if left, _ := os.ReadDir(home); len(left) > 0 {
		t.Errorf("the home has %v", left)
	}
}
