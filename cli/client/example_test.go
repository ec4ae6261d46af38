package client_test

import (
	"context"
	"errors"
	"log"
	"os"
	"time"

	"github.com/bellows-vm/bellows/cli/client"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Run Redis, give it two cores, and run a command in it.
func Example() {
	ctx := context.Background()
	c, err := client.Open(client.Options{Progress: os.Stderr})
	if err != nil {
		log.Fatal(err)
	}
	vm := &v1.VirtualMachine{}
	vm.Name, vm.Spec.Guest.RootDisk.Image = "cache", "redis:7"
	vm.Spec.Guest.CPUs = v1.CPUs{Min: 1000, Max: 4000}
	_, err = c.Run(ctx, vm, client.RunOptions{})
	if errors.Is(err, client.ErrExists) {
		_, err = c.Start(ctx, "cache", client.StartOptions{})
	}
	if err != nil {
		log.Fatal(err)
	}
	if _, err := c.Wait(ctx, "cache", client.Goal{Timeout: time.Minute, JustStarted: true}); err != nil {
		log.Fatal(err)
	}
	if _, err := c.Scale(ctx, "cache", client.ScaleOptions{CPUs: 2000}); err != nil {
		log.Fatal(err)
	}
	err = c.Exec(ctx, "cache", client.ExecOptions{Command: []string{"redis-cli", "ping"}, Stdout: os.Stdout})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleClient_Apply() {
	c, err := client.Open(client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	plan, err := c.Apply(context.Background(), []client.File{{Path: "compose.yaml"}}, client.ApplyOptions{Prune: true})
	if err != nil {
		log.Fatal(err)
	}
	for _, step := range plan.Steps {
		log.Println(step.Name, step.Action, step.State)
	}
}
