package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/bellows-vm/bellows/controller/internal/overlay"
	"github.com/bellows-vm/bellows/internal/runnerpod"
)

// Only the pod's status announces a sandbox, and a second late, which would delay the start of every VM. So the
// attacher polls for it.
const (
	pollInterval     = 50 * time.Millisecond
	slowPollInterval = time.Second
	// stuckAfter is how long after its scheduling a pod drops to slowPollInterval.
	stuckAfter = time.Minute
)

var interfaceName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,14}$`)

// attacher gives runner pods the overlay interface that they ask for.
type attacher struct {
	// pods has only those of this node.
	pods  client.Reader
	guard *guard
	log   *zap.Logger
}

func addAttacher(mgr manager.Manager, guard *guard, log *zap.Logger) error {
	return builder.ControllerManagedBy(mgr).Named("attach").WithOptions(retryPromptly()).
		For(&corev1.Pod{}).
		Complete(&attacher{pods: mgr.GetClient(), guard: guard, log: log})
}

// Reconcile has nothing to undo for a pod that is gone: its interface went with its sandbox.
func (a *attacher) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var pod corev1.Pod
	if err := a.pods.Get(ctx, request.NamespacedName, &pod); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	name, err := wantedInterface(&pod)
	if err != nil {
		return reconcile.Result{}, reconcile.TerminalError(err)
	}
	if name == "" {
		return reconcile.Result{}, nil
	}
	if admitted, err := a.guard.admits(ctx, pod.UID); err != nil {
		return reconcile.Result{}, err
	} else if !admitted {
		// Its VM's lease may still be on the way. The back-off of an error spares the API server.
		return reconcile.Result{}, errors.New("the pod asks for the overlay, but runs no VM that has an address there")
	}
	made, err := overlay.Attach(string(pod.UID), name, func() ([]int, error) {
		return processesOf(os.DirFS("/proc"), pod.UID)
	})
	if err != nil && !errors.Is(err, overlay.ErrNotYet) {
		return reconcile.Result{}, err
	}
	if made {
		a.log.Info("attached a pod to the overlay", zap.Stringer("pod", request))
	}
	return reconcile.Result{RequeueAfter: pollDelay(&pod, err == nil, time.Now())}, nil
}

// wantedInterface returns "" for a pod that needs none.
func wantedInterface(pod *corev1.Pod) (string, error) {
	name, asked := pod.Annotations[runnerpod.OverlayAnnotation]
	switch {
	case !asked, pod.Status.Phase == corev1.PodSucceeded, pod.Status.Phase == corev1.PodFailed:
		return "", nil
	case pod.Spec.HostNetwork:
		return "", errors.New("a pod in the host's network cannot have an overlay interface")
	case !interfaceName.MatchString(name):
		return "", fmt.Errorf("%s is %q, but must be an interface name of at most 15 characters",
			runnerpod.OverlayAnnotation, name)
	}
	return name, nil
}

func pollDelay(pod *corev1.Pod, attached bool, now time.Time) time.Duration {
	switch {
	case attached && pod.Status.Phase == corev1.PodRunning:
		return repairInterval
	case attached:
		// Until a container starts, the kubelet may replace the sandbox with no change of status.
		return slowPollInterval
	case now.Sub(scheduledAt(pod)) > stuckAfter:
		return slowPollInterval
	}
	return pollInterval
}

func scheduledAt(pod *corev1.Pod) time.Time {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled {
			return c.LastTransitionTime.Time
		}
	}
	return pod.CreationTimestamp.Time
}

// processesOf finds a pod's processes by their cgroups, which works with every container
// runtime and needs access to none. The lowest PID, as a rule the sandbox's own, is first.
func processesOf(proc fs.FS, pod types.UID) ([]int, error) {
	entries, err := fs.ReadDir(proc, ".")
	if err != nil {
		return nil, fmt.Errorf("list processes: %w", err)
	}
	cgroupfs := []byte("pod" + pod)
	// In a systemd slice's name, a dash means nesting.
	systemd := bytes.ReplaceAll(cgroupfs, []byte("-"), []byte("_"))
	var pids []int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// An error means that the process has ended.
		cgroups, err := fs.ReadFile(proc, entry.Name()+"/cgroup")
		if err == nil && (bytes.Contains(cgroups, cgroupfs) || bytes.Contains(cgroups, systemd)) {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids, nil
}
