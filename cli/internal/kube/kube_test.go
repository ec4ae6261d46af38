package kube

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/events"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func serve(t *testing.T, handler http.HandlerFunc) *Cluster {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	c := &Cluster{Warnings: t.Output()}
	if err := c.use(&rest.Config{Host: server.URL}, "team"); err != nil {
		t.Fatal(err)
	}
	return c
}

func reply(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body)
}

func refuse(err *apierrors.StatusError) http.HandlerFunc {
	status := err.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	return func(w http.ResponseWriter, _ *http.Request) { reply(w, int(status.Code), status) }
}

func TestErrorsSayWhatToDo(t *testing.T) {
	get := func(ctx context.Context, c *Cluster) error {
		_, err := c.Get(ctx, "db")
		return err
	}
	enter := func(ctx context.Context, c *Cluster) error {
		vm := &v1.VirtualMachine{}
		vm.Namespace, vm.Name, vm.Status.PodName = "team", "db", "db-1"
		_, err := c.Runner(vm).Dial(ctx, runnerapi.ExecPath)
		return err
	}
	for want, tc := range map[string]struct {
		server http.HandlerFunc
		call   func(context.Context, *Cluster) error
	}{
		"install Bellows's Helm chart": {http.NotFound, get},
		`no VM "db" in the namespace "team"`: {
			refuse(apierrors.NewNotFound(schema.GroupResource{Resource: vmResource}, "db")), get,
		},
		"permission to create pods/exec": {
			refuse(apierrors.NewForbidden(schema.GroupResource{Resource: "pods"}, "db-1", errors.New("no"))), enter,
		},
	} {
		if err := tc.call(t.Context(), serve(t, tc.server)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}

func TestScalePatchLeavesZeroesOut(t *testing.T) {
	got, err := scalePatch(backend.SizeChange{CPUs: 0, MemorySlots: 3})
	if want := `{"spec":{"guest":{"memorySlots":{"use":3}}}}`; err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestMigrateDeletesOnlyWhatHasNotEnded(t *testing.T) {
	for name, tc := range map[string]struct {
		leave, interrupt, wantDeleted bool
	}{
		"followed to its end": {},
		"left":                {leave: true, wantDeleted: true},
		"interrupted":         {interrupt: true, wantDeleted: true},
	} {
		t.Run(name, func(t *testing.T) {
			var watches atomic.Int32
			var deleted atomic.Bool
			// Each watch ends after one event, and the second has the outcome.
			c := serve(t, func(w http.ResponseWriter, r *http.Request) {
				m := v1.VirtualMachineMigration{
					TypeMeta: v1.TypeMeta(v1.KindVirtualMachineMigration), ObjectMeta: metav1.ObjectMeta{Name: "db-x"},
				}
				if r.Method == http.MethodDelete {
					deleted.Store(true)
				}
				if !r.URL.Query().Has("watch") {
					reply(w, http.StatusOK, m)
					return
				}
				if watches.Add(1) > 1 {
					m.Status.Phase = v1.MigrationSucceeded
				}
				reply(w, http.StatusOK, map[string]any{"type": "ADDED", "object": m})
			})
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			for _, err := range c.Migrate(ctx, &v1.VirtualMachineMigration{}) {
				if err != nil && !tc.interrupt {
					t.Error(err)
				}
				if tc.interrupt {
					interrupt()
				}
				if tc.leave {
					break
				}
			}
			if deleted.Load() != tc.wantDeleted {
				t.Errorf("deleted is %t", deleted.Load())
			}
		})
	}
}

func TestLogResumesWithoutRepeatsOrTheRunnersLines(t *testing.T) {
	const first = `2030-01-01T00:00:00.1Z one
2030-01-01T00:00:00.2Z {"level":"info","logger":"runner","msg":"booted"}
2030-01-01T00:00:00.2Z {"level":"info","logger":"app"}
`
	var out strings.Builder
	log := podLog{out: &out}
	for _, stream := range []string{first, first + "2030-01-01T00:00:00.3Z no newline"} {
		if err := log.copyFrom(strings.NewReader(stream)); err != nil {
			t.Fatal(err)
		}
	}
	if want := "one\n" + `{"level":"info","logger":"app"}` + "\nno newline"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestPipeOutlivesItsDial(t *testing.T) {
	dial, dialled := context.WithCancel(t.Context())
	dialled()
	conn := pipeTo(dial, func(ctx context.Context, stdio io.ReadWriter) error {
		_, err := io.WriteString(stdio, "hello")
		return errors.Join(err, context.Cause(ctx))
	})
	defer conn.Close()
	if got, err := io.ReadAll(conn); string(got) != "hello" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestTailCountsOnlyTheWorkloadsLines(t *testing.T) {
	lines := []string{"2030-01-01T00:00:01Z one\n", "2030-01-01T00:00:02Z two\n", "2030-01-01T00:00:03Z three\n"}
	lines = append(lines,
		slices.Repeat([]string{`2030-01-01T00:00:04Z {"level":"info","logger":"runner"}` + "\n"}, 500)...)
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/pods/db-1/log") {
			vm := v1.VirtualMachine{TypeMeta: v1.TypeMeta(v1.KindVirtualMachine)}
			vm.Status.PodName = "db-1"
			reply(w, http.StatusOK, vm)
			return
		}
		tail, _ := strconv.Atoi(r.FormValue("tailLines"))
		_, _ = io.WriteString(w, strings.Join(lines[max(len(lines)-tail, 0):], ""))
	})
	for want, o := range map[string]backend.LogOptions{
		"":             {Tail: new(0)},
		"two\nthree\n": {Tail: new(2)},
		"2030-01-01T00:00:03.000000000Z three\n": {
			Tail: new(9), Timestamps: true, Since: time.Date(2030, 1, 1, 0, 0, 3, 0, time.UTC),
		},
	} {
		var out strings.Builder
		if err := c.Logs(t.Context(), "db", &out, o); err != nil || out.String() != want {
			t.Errorf("got %q and %v, want %q", &out, err, want)
		}
	}
}

func TestEventsAreThoseOfThisVMWithTheirLatestTime(t *testing.T) {
	first := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/namespaces/team/events") {
			reply(w, http.StatusOK,
				v1.VirtualMachine{TypeMeta: v1.TypeMeta(v1.KindVirtualMachine), ObjectMeta: metav1.ObjectMeta{UID: "42"}})
			return
		}
		if selector := r.FormValue("fieldSelector"); !strings.Contains(selector, "involvedObject.uid=42") {
			t.Errorf("the selector is %q", selector)
		}
		again := &corev1.EventSeries{LastObservedTime: metav1.NewMicroTime(first.Add(time.Hour))}
		reply(w, http.StatusOK, corev1.EventList{Items: []corev1.Event{
			{Reason: "Repeated", EventTime: metav1.NewMicroTime(first), Series: again},
			{Reason: "Once", EventTime: metav1.NewMicroTime(first.Add(time.Minute))},
			{Reason: "Old", LastTimestamp: metav1.NewTime(first)},
		}})
	})
	got, err := events.Query{VM: "db", Since: first.Add(time.Second)}.List(t.Context(), c)
	if err != nil || len(got) != 2 || got[0].Reason != "Once" || got[1].Reason != "Repeated" {
		t.Errorf("got %+v and %v", got, err)
	}
}
