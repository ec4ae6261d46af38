// Package engine has Docker, Podman or Buildah carry out the Dockerfile lines of a spec.
package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/bellows-vm/bellows/vm-builder/internal/tool"
)

// answerTimeout is how long an engine may take over a question, or over clearing up.
const answerTimeout = 20 * time.Second

// engine is a program, and the arguments of each step in its dialect.
type engine struct {
	program tool.Tool
	// global comes before every step's arguments.
	global            []string
	load, build, save []string
	cleanUp           [][]string
}

// choose returns the first engine that works, set to make the image result from base.
func choose(ctx context.Context, dir, base, result string) (engine, error) {
	e := engine{
		load:    []string{"load", "--input", baseArchive},
		build:   []string{"build"},
		save:    []string{"save", "--output", resultArchive, result},
		cleanUp: [][]string{{"rmi", result}, {"rmi", base}},
	}
	// Only Docker's format has SHELL, and a fixed time makes the result reproducible.
	likeDocker := []string{"--format=docker", "--timestamp=0"}
	switch {
	case DockerRuns(ctx):
		e.program, e.build = tool.Docker, append(e.build, "--force-rm")
	case ask(ctx, tool.Podman, nil, "info"):
		e.program, e.build = tool.Podman, append(e.build, likeDocker...)
	case tool.Require(tool.Buildah) == nil:
		// A private store of plain directories and a chroot work where overlays and container
		// runtimes do not, as inside another container.
		e.program = tool.Buildah
		e.global = []string{"--root", filepath.Join(dir, "storage"), "--runroot", filepath.Join(dir, "run"),
			"--storage-driver=vfs"}
		e.load = []string{"pull", "--quiet", "docker-archive:" + baseArchive}
		e.build = slices.Concat(e.build, likeDocker, []string{"--isolation=chroot"})
		e.save = []string{"push", "--quiet", result, "docker-archive:" + resultArchive}
		// Without root, only Buildah can remove the files of the user's subordinate IDs.
		e.cleanUp = [][]string{{"rm", "--all"}, {"rmi", "--all", "--force"}}
	default:
		return engine{}, errors.New("the spec's merge needs Docker, Podman or Buildah, and none works here: " +
			"install or start one, or keep merge to plain COPY lines of the spec's files")
	}
	return e, nil
}

func (e engine) run(ctx context.Context, dir string, log io.Writer, args []string) error {
	_, err := e.program.Run(ctx, tool.Call{Dir: dir, Args: slices.Concat(e.global, args), Log: log})
	return err
}

// clear removes the engine's copies, also after an interruption.
func (e engine) clear(ctx context.Context) {
	for _, args := range e.cleanUp {
		ask(context.WithoutCancel(ctx), e.program, nil, slices.Concat(e.global, args)...)
	}
}

// DockerRuns reports whether the docker command has a daemon that answers.
func DockerRuns(ctx context.Context) bool {
	var endpoint strings.Builder
	if !ask(ctx, tool.Docker, &endpoint, "context", "inspect", "--format", "{{.Endpoints.docker.Host}}") {
		return false
	}
	if socket, local := strings.CutPrefix(strings.TrimSpace(endpoint.String()), "unix://"); local {
		if _, err := os.Stat(socket); err != nil {
			return false
		}
	}
	return ask(ctx, tool.Docker, nil, "version")
}

// DockerLabels returns the labels of an image in Docker, and whether the image is there.
func DockerLabels(ctx context.Context, image string) (labels map[string]string, found bool) {
	var out bytes.Buffer
	var images []struct {
		Config struct{ Labels map[string]string }
	}
	if !ask(ctx, tool.Docker, &out, "image", "inspect", "--", image) || json.Unmarshal(out.Bytes(), &images) != nil ||
		len(images) != 1 {
		return nil, false
	}
	return images[0].Config.Labels, true
}

// ask reports whether a short command succeeds.
func ask(ctx context.Context, program tool.Tool, answer io.Writer, args ...string) bool {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	_, err := program.Run(ctx, tool.Call{Args: args, Stdout: answer})
	return err == nil
}
