package vm_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
)

// project is a directory with a Compose file that a test edits.
type project struct {
	*vmtest.Host
	dir, text string
}

func newProject(h *vmtest.Host, text string) *project {
	return &project{Host: h, dir: h.T.TempDir(), text: text}
}

func (p *project) write(name, content string) {
	p.Check(os.WriteFile(filepath.Join(p.dir, name), []byte(content), 0o644))
}

// edit changes the file, and returns the arguments that apply it.
func (p *project) edit(oldNew ...string) []string {
	p.text = strings.NewReplacer(oldNew...).Replace(p.text)
	p.write("compose.yaml", p.text)
	return []string{"apply", "-f", filepath.Join(p.dir, "compose.yaml")}
}

func wantParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

const oneService = `
name: p
services:
  app:
    image: app
    command: [sh, -c, "echo started; exec sleep 9999"]
    stop_grace_period: 0s
    environment: {PASSWORD: first-password}
    mem_limit: 256m
    labels: {tier: a}
    volumes: ["data:/named", "./motd:/etc/motd:ro"]
    secrets: [key]
networks: {default: {internal: true}}
volumes: {data: }
secrets: {key: {file: ./key}}
`

func TestApplyAndRollback(t *testing.T) {
	h := vmtest.New(t)
	h.Check(h.BuildImage(h.Ctx, withVolumes(h), "app"))
	p := newProject(h, oneService)
	p.write("motd", "hello\n")
	p.write("key", "first-key\n")
	const state = "cat /etc/motd /run/secrets/key /named/f /data/f; echo $PASSWORD; ls /etc/passwd /root-file; true"

	wantParts(t, h.Do(p.edit()...), "p-app: to be created", "p-app: ready")
	uid := h.VM("p-app").UID
	h.Sh("p-app", "echo named > /named/f; echo volume > /data/f; touch /root-file; ! touch /etc/motd; sync")
	vmtest.Equal(t, "a second apply", h.Do(p.edit()...), "p-app: unchanged")
	wantParts(t, h.Do(p.edit("tier: a", "tier: b")...), `metadata.labels.tier: "a" -> "b"`, "p-app: changed in place")

	// The same name now refers to an image with no VOLUME. The command is killed in the middle of the swap.
	h.Check(h.BuildImage(h.Ctx, vmtest.Must(fixture.BusyboxImage(h.Ctx))(t), "app"))
	p.write("key", "second-key\n")
	apply := p.edit("first-password", "second-password")
	planned := h.Do(append(apply, "--dry-run")...)
	wantParts(t, planned, "p-app: to be restarted", "image digest: sha256:", "spec.guest.env[PASSWORD]: changed (hidden)",
		`at "/run/secrets/key": changed (hidden)`)
	vmtest.Equal(t, "a value is shown", strings.Contains(planned, "-password") || strings.Contains(planned, "-key"), false)
	reached, _ := h.HoldAt("swap-half-done")
	killed := h.Begin("", apply...)
	reached()
	h.Check(killed.Process.Kill())
	killed.Wait()
	wantParts(t, h.Do(apply...), "p-app: to be started", "p-app: ready")
	vmtest.Equal(t, "after the apply", h.Sh("p-app", state),
		"hello\nsecond-key\nnamed\nvolume\nsecond-password\n/etc/passwd")
	h.Sh("p-app", "echo later >> /named/f; sync")

	var plan struct {
		Steps []struct{ Action, State string }
	}
	h.Check(json.Unmarshal([]byte(h.Do("rollback", "p-app", "-o", "json")), &plan))
	vmtest.Equal(t, "the rollback", plan.Steps[0].Action+" "+plan.Steps[0].State, "restart ready")
	vmtest.Equal(t, "after the rollback", h.Sh("p-app", state),
		"hello\nfirst-key\nnamed\nlater\nvolume\nfirst-password\n/etc/passwd\n/root-file")
	vmtest.Equal(t, "the UID", h.VM("p-app").UID, uid)
	wantParts(t, h.Do("events", "p-app"), "apply has changed", "rollback has changed")
	vmtest.Equal(t, "the log", h.Do("logs", "p-app"), "started\nstarted\nstarted")
	wantParts(t, h.Do("rollback", "p-app", "--dry-run"), "image digest", "they keep their present data")
	vmtest.Equal(t, "wait", h.Do("wait", "p-app"), "p-app: ready")
	h.WantFailure(h.Try("", "run", "-f", apply[2]), 1, "is a Compose file: use bellows apply")
	wantParts(t, h.Try("", "wait", "p-app", "--for", "stopped", "--timeout", "1ms").Stderr,
		"is not stopped: timed out after 1ms, and the workload is running", "started")
}
