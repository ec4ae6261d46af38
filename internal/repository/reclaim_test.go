package repository

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// aged shows some objects as older than a lease lasts.
type aged struct {
	backend
	keys map[string]int64
}

func (a aged) list(ctx context.Context, prefix string) ([]object, error) {
	objects, err := a.backend.list(ctx, prefix)
	for i, o := range objects {
		if _, old := a.keys[prefix+o.name]; old {
			objects[i].modified = o.modified.Add(-leaseTime - time.Minute)
		}
	}
	return objects, err
}

func TestAProcessThatDiesAtAnyStepHarmsNothing(t *testing.T) {
	onEach(t, func(t *testing.T, c runnerapi.Repository) {
		ctx, s, killed := t.Context(), open(t, c), errors.New("killed")
		versions := map[string]disk{"a": twoRegions(1), "b": twoRegions(2)}
		for writes, survived := int64(0), false; !survived; writes++ {
			save(t, s, "a", versions["a"])
			var done atomic.Int64
			dying := watch(s, func(operation, _ string, _ int) error {
				if operation == "put" || operation == "remove" {
					done.Add(1)
				}
				if done.Load() > writes {
					return killed
				}
				return nil
			})
			_, err := trySave(ctx, dying, "b", "db", versions["b"])
			left := names(t, s)
			if !slices.Contains(left, "a") || slices.Contains(left, "b") != (err == nil) {
				t.Fatalf("after %d writes and the error %v, the list is %v", writes, err, left)
			}
			survived = err == nil && dying.Remove(ctx, "a") == nil
			for _, name := range names(t, s) {
				must(t, load(ctx, s, name, versions[name]))
				must(t, s.Remove(ctx, name))
			}

			must(t, s.backend.put(ctx, unfinishedDir+"half", []byte("half")))
			later := watch(s, nil)
			later.backend = aged{s.backend, contents(t, s)}
			_, err = trySave(ctx, later, "c", "other", nil)
			must(t, errors.Join(err, s.Remove(ctx, "c")))
			wantContents(t, s, nil)
		}
	})
}

func TestACancelledBackupLeavesNothing(t *testing.T) {
	onEach(t, func(t *testing.T, c runnerapi.Repository) {
		s := open(t, c)
		save(t, s, "a", twoRegions(1))
		before := contents(t, s)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err := trySave(ctx, watch(s, func(operation, key string, _ int) error {
			if operation == "put" && strings.HasPrefix(key, indexesDir) {
				cancel()
			}
			return nil
		}), "b", "db", twoRegions(2))
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		wantContents(t, s, before)
	})
}

func TestARemovedSnapshotLastsUntilItsUsersAreDone(t *testing.T) {
	onEach(t, func(t *testing.T, c runnerapi.Repository) {
		ctx, s := t.Context(), open(t, c)
		save(t, s, "a", twoRegions(1))
		w, err := s.Create(ctx, "b", "db")
		must(t, err)
		must(t, s.Remove(ctx, "a"))
		m, err := finish(ctx, w, twoRegions(2))
		w.Close()
		if err != nil || m.Stored > 3*blockSize {
			t.Fatalf("it sent %d bytes: %v", m.Stored, err)
		}
		r, err := s.Open(ctx, "b")
		must(t, err)
		must(t, s.Remove(ctx, "b"))
		must(t, compare(ctx, r, twoRegions(2)))
		r.Close()
		wantContents(t, s, nil)
	})
}

func TestARepositoryThatMayOnlyBeReadRestores(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), open(t, inDirectory(t))
	save(t, s, "a", twoRegions(1))
	r, err := watch(s, func(operation, _ string, _ int) error {
		if operation == "put" || operation == "remove" {
			return fs.ErrPermission
		}
		return nil
	}).Open(ctx, "a")
	must(t, err)
	defer r.Close()
	must(t, compare(ctx, r, twoRegions(1)))
	must(t, s.Remove(ctx, "a"))
	wantError(t, compare(ctx, r, twoRegions(1)), `snapshot "a" does not exist any more`)
}

func TestConcurrentFirstUsesAgreeOnOneKey(t *testing.T) {
	onEach(t, func(t *testing.T, c runnerapi.Repository) {
		const users = 3
		var ready, done sync.WaitGroup
		ready.Add(users)
		errs := make([]error, users)
		for i := range users {
			done.Go(func() {
				_, errs[i] = trySave(t.Context(), watch(open(t, c), func(operation, key string, _ int) error {
					if operation == "put" && key == keyObject {
						ready.Done()
						ready.Wait()
					}
					return nil
				}), fmt.Sprint(i), "db", twoRegions(byte(i)))
			})
		}
		done.Wait()
		must(t, errors.Join(errs...))
		s := open(t, c)
		for i := range users {
			must(t, load(t.Context(), s, fmt.Sprint(i), twoRegions(byte(i))))
		}
	})
}

// churn has several users of one VM's backups save, read and remove at once. Whatever exists must be whole, and in the
// end nothing may be left. user gives each its own store.
func churn(t *testing.T, s *store, rounds int, user func(int) *store) {
	ctx := t.Context()
	save(t, s, "first", twoRegions(0))
	var done sync.WaitGroup
	errs := make([]error, 3)
	for i := range errs {
		done.Go(func() {
			s, previous := user(i), "first"
			unlessGone := func(err error) error {
				if errors.Is(err, snapstore.ErrNotFound) {
					return nil
				}
				return err
			}
			for round := 0; round < rounds && errs[i] == nil; round++ {
				name := fmt.Sprint(i, "-", round)
				_, err := trySave(ctx, s, name, "db", twoRegions(byte(round)))
				errs[i] = errors.Join(err, unlessGone(s.Remove(ctx, previous)), load(ctx, s, name, twoRegions(byte(round))))
				if r, err := s.Open(ctx, fmt.Sprint((i+1)%len(errs), "-", round)); err == nil {
					errs[i] = errors.Join(errs[i], compare(ctx, r, twoRegions(byte(round))))
					r.Close()
				} else {
					errs[i] = errors.Join(errs[i], unlessGone(err))
				}
				previous = name
			}
			errs[i] = errors.Join(errs[i], s.Remove(ctx, previous))
		})
	}
	done.Wait()
	must(t, errors.Join(errs...))
	wantContents(t, s, nil)
}

func TestManyUsersAtOnce(t *testing.T) {
	onEach(t, func(t *testing.T, c runnerapi.Repository) {
		s := open(t, c)
		churn(t, s, 4, func(int) *store { return s })
	})
}

func TestRandomHistoryMatchesAModel(t *testing.T) {
	onEach(t, func(t *testing.T, c runnerapi.Repository) {
		ctx, s, random := t.Context(), open(t, c), rand.New(rand.NewPCG(*seed, 0))
		model, live := map[string]disk{}, map[string]disk{"db": {}, "other": {}}
		for range 50 {
			name, vm := fmt.Sprint(random.IntN(5)), []string{"db", "db", "other"}[random.IntN(3)]
			if old := model[name]; old != nil {
				must(t, errors.Join(load(ctx, s, name, old), s.Remove(ctx, name)))
				delete(model, name)
				if random.IntN(4) == 0 {
					live[vm] = maps.Clone(old)
				}
				continue
			}
			for range random.IntN(12) {
				// These blocks lie on both sides of a region's end.
				offset := regionSize + (random.Int64N(16)-8)*blockSize
				live[vm][offset] = noise(byte(random.IntN(4)), blockSize)
				if random.IntN(4) == 0 {
					live[vm][offset] = make([]byte, blockSize)
				}
			}
			model[name] = maps.Clone(live[vm])
			_, err := trySave(ctx, s, name, vm, model[name])
			must(t, err)
		}
		for name, want := range model {
			must(t, errors.Join(load(ctx, s, name, want), s.Remove(ctx, name)))
		}
		wantContents(t, s, nil)
	})
}

// delayed reports that writing a record failed, and keeps it for later.
type delayed struct {
	backend
	arrive func() error
}

func (d *delayed) putNew(ctx context.Context, key string, data []byte) error {
	d.arrive = func() error { return d.backend.putNew(ctx, key, data) }
	return context.DeadlineExceeded
}

func TestACommitThatArrivesLateFindsItsData(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), open(t, inDirectory(t))
	save(t, s, "a", twoRegions(1))
	slow, network := watch(s, nil), &delayed{backend: s.backend}
	slow.backend = network
	_, err := trySave(ctx, slow, "b", "db", twoRegions(2))
	wantError(t, err, `snapshot "b"`)
	must(t, errors.Join(s.Remove(ctx, "a"), network.arrive(), load(ctx, s, "b", twoRegions(2))))
}
