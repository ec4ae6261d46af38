package vm_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// runExample runs a file of examples/, with these replacements, until its VM is ready. Debian's
// packages substitute for the images that the file names.
func runExample(h *vmtest.Host, file, vm, port string, oldNew ...string) {
	h.T.Helper()
	text := vmtest.Must(os.ReadFile(filepath.Join(vmtest.Must(vmtest.Root())(h.T), "examples", file)))(h.T)
	h.DoManifest(strings.NewReplacer(oldNew...).Replace(string(text)), "run", "--detach", "-p", "0:"+port)
	h.Await("the VM to be ready", func() bool {
		return vmtest.Condition(h.VM(vm), v1.ConditionAvailable).Status == metav1.ConditionTrue
	})
}

func TestExampleRedis(t *testing.T) {
	h := vmtest.New(t)
	h.Check(h.BuildImage(h.Ctx, vmtest.Must(fixture.RedisImage(h.Ctx))(t), "redis-vm:latest"))
	runExample(h, "redis.yaml", "redis", "6379")
	got := h.Try("auth change-me\nconfig get maxmemory\nsave\n", "exec", "-i", "redis", "--", "redis-cli")
	vmtest.Equal(t, "the replies", got.Stdout, "OK\nmaxmemory\n134217728\nOK\n")
}

func TestExampleStaticProgram(t *testing.T) {
	h, rootfs := vmtest.New(t), t.TempDir()
	build := exec.Command("go", "build", "-trimpath", "-o", rootfs+"/hello", "../../examples/static")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v: %s", err, out)
	}
	h.Check(h.BuildImage(h.Ctx, "rootfs:"+rootfs, "hello-vm:latest"))
	runExample(h, "static.yaml", "hello", "8080")
	response, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d", vmtest.Must(h.Port(h.Ctx, "hello", 8080))(t)))
	h.Check(err)
	defer response.Body.Close()
	vmtest.Equal(t, "the answer", string(vmtest.Must(io.ReadAll(response.Body))(t)), "Hello from hello\n")
}
