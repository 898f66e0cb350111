package interop

import (
	"context"
	"fmt"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

const schedOther, schedBatch = 0, 3

// policyOfThread returns -1 for a thread that has ended.
func policyOfThread(tid int) int {
	policy, _, _ := syscall.Syscall(syscall.SYS_SCHED_GETSCHEDULER, uintptr(tid), 0, 0)
	return int(policy)
}

// keepBusy writes from enough callers to make the daemons switch to SCHED_BATCH, until stop is called.
func keepBusy(t *testing.T, m *harness.Member) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	client := m.Client()
	var callers sync.WaitGroup
	for i := range 128 {
		callers.Add(1)
		go func() {
			defer callers.Done()
			for ctx.Err() == nil {
				_, _ = client.Put(ctx, fmt.Sprint("busy/", i), "v")
			}
		}()
	}
	stop = func() { cancel(); callers.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestPriorityOfABusyLoopIsNotInheritedByNewThreads(t *testing.T) {
	if policyOfThread(os.Getpid()) != schedOther {
		t.Skip("the tests run under another scheduling policy")
	}
	t.Parallel()
	m := wrappedMember(t, `exec "$@"`)
	m.Start()
	api := pidsOfComponent(t, m, "api")[0]
	awaitPolicy := func(want int) {
		harness.Eventually(t, "the front end's policy", func(ctx context.Context) error {
			_, _ = m.Client().Get(ctx, "k") // An idle loop changes nothing.
			return expect(want, policyOfThread(api))
		})
	}
	threadsBefore := len(threadNamesOf(api))
	stop := keepBusy(t, m)
	awaitPolicy(schedBatch)
	must(m.Client().UserAdd(harness.Context(t), "user", "password"))(t) // Starts the threads that hash passwords.
	stop()
	awaitPolicy(schedOther)

	require.Greater(t, len(threadNamesOf(api)), threadsBefore)
	for _, component := range componentNames {
		pid := pidsOfComponent(t, m, component)[0]
		for tid, name := range threadNamesOf(pid) {
			if tid != pid {
				require.NotEqual(t, schedBatch, policyOfThread(tid), "thread %s of %s", name, component)
			}
		}
	}
}

func TestPriorityPolicyOfAnOperatorOutlastsABurst(t *testing.T) {
	t.Parallel()
	m := wrappedMember(t, `exec chrt --batch 0 "$@"`)
	m.Start()
	stop := keepBusy(t, m)
	harness.Eventually(t, "a burst of writes", func(context.Context) error {
		return expect(true, put(t, m.Client(), "k", "v") > 2000)
	})
	stop()
	// A daemon counts as busy for 20 ms, and notices that it no longer is at its next turn.
	for range 3 {
		time.Sleep(50 * time.Millisecond)
		put(t, m.Client(), "k", "v")
		for _, component := range componentNames {
			require.Equal(t, schedBatch, policyOfThread(pidsOfComponent(t, m, component)[0]), component)
		}
	}
}
