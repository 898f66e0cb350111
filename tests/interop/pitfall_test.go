package interop

// Each test here is a bug that etcd, or another server with its API, has really had.

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"bulkhead/tests/interop/harness"
)

func TestPitfallDeposedLeaderExpiresNoLease(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	old := c.Leader()
	lease := expiringKey(ctx, t, old.Client(), "renewed", shortTTL)
	old.Pause()
	client := c.Leader(old).Client()
	must(client.KeepAlive(ctx, lease))(t)
	outliveTTL := func() {
		expiringKey(ctx, t, client, "clock", shortTTL)
		waitForCount(t, client, "clock", 0)
	}
	outliveTTL() // By the old leader's reckoning, the lease has now run out.

	old.Resume()
	c.Leader()
	outliveTTL()
	require.Equal(t, "v", valueOf(t, old.Client(), "renewed"))
}

func TestPitfallCutOffLeaderConfirmsNoRenewal(t *testing.T) {
	ctx := begin(t)
	c := harness.New(t, harness.Config{Size: 3, Partitionable: true}).Start()
	old := c.Leader()
	lease := expiringKey(ctx, t, old.Client(), "k", longTTL)
	c.Isolate(old)
	client := c.Leader(old).Client()
	harness.Eventually(t, "the revocation", func(ctx context.Context) error { return errorOf(client.Revoke(ctx, lease)) })
	harness.Eventually(t, "the old leader to step down", func(context.Context) error { return expect(0, old.Status().Leader) })

	stream := must(pb.NewLeaseClient(old.Conn()).LeaseKeepAlive(ctx))(t)
	require.NoError(t, stream.Send(&pb.LeaseKeepAliveRequest{ID: int64(lease)}))
	requireStatus(t, codes.Unavailable, noLeaderText, errorOf(stream.Recv()))
}

func TestPitfallRevokeDeletesInKeyOrderAtOnce(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	client := c.Leader().Client()
	lease := must(client.Grant(ctx, longTTL))(t).ID
	var keys []string
	for _, prefix := range []string{"m", "\xff", "a", "z"} {
		keys = append(keys, putMany(t, client, prefix, 300, "v", clientv3.WithLease(lease))...)
	}
	slices.Sort(keys)
	c.Converge()
	var watches []rawWatch
	for i, m := range c.Members {
		watches = append(watches, openWatch(ctx, t, m))
		watches[i].create(everythingFrom(0))
	}

	revision := must(client.Revoke(ctx, lease))(t).Header.Revision
	for i, m := range c.Members {
		events := watches[i].next().Events
		require.Equal(t, len(keys), len(events))
		for n, event := range events {
			require.Equal(t, fmt.Sprintf("delete %s@%d", keys[n], revision), describe(event))
		}
		require.Zero(t, get(t, m.Client(), "", clientv3.WithPrefix()).Count)
		require.Empty(t, must(m.Client().Leases(ctx))(t).Leases)
	}
	c.Converge()
}

func TestPitfallNoLockOnADeadLease(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	held := must(await(t, lockThrough(ctx, m, grant(ctx, t, m, longTTL))))(t)
	waiter := lockThrough(ctx, m, grant(ctx, t, m, shortTTL))
	waitForCount(t, m.Client(), "lock/", 2)
	waitForCount(t, m.Client(), "lock/", 1) // The waiter's lease has expired.
	unlockThrough(ctx, t, m, held.Key)
	requireStatus(t, codes.Unknown, "mutex: session is expired", errorOf(await(t, waiter)))
}

func TestPitfallProgressNeverOvertakesEvents(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3, "--watch-progress-notify-interval=100ms")
	for range 3 {
		harness.StartLoad(t, c.Client()).Advance(1)
	}
	for _, m := range c.Members {
		streaming, stop := context.WithCancel(ctx)
		w, create := openWatch(streaming, t, m), everythingFrom(2)
		create.ProgressNotify = true
		w.create(create)
		w.keepRequestingProgress()
		for next, reports := int64(2), 0; reports < 200 || next < 500; {
			response := w.next()
			next = requireConsecutive(t, next, response.Events)
			if len(response.Events) == 0 {
				// Every revision has an event, so progress can be at the last one only.
				require.Equal(t, next-1, response.Header.Revision)
				reports++
			}
		}
		stop()
	}
}

func TestPitfallSlowWatcherSkipsNothing(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	client := m.Client()
	// A small fixed window, so that the backlog stays in the server.
	w := openWatchOn(ctx, t, harness.Dial(t, m.ClientURL, grpc.WithStaticStreamWindowSize(64<<10)))
	w.create(everythingFrom(0))
	value := strings.Repeat("v", 32<<10)
	concurrently(t, 8, func(i int) (err error) {
		for n := 0; n < 100 && err == nil; n++ {
			_, err = client.Put(ctx, fmt.Sprint("k", i), value)
		}
		return err
	})
	compacted := put(t, client, "k", "v")
	must(client.Compact(ctx, compacted, clientv3.WithCompactPhysical()))(t)
	last := put(t, client, "k", "v")

	for next := int64(2); next <= last; {
		response := w.next()
		if response.Canceled {
			require.Equal(t, compacted, response.CompactRevision)
			require.Less(t, next, compacted, "nothing that the watcher needs is gone")
			return
		}
		next = requireConsecutive(t, next, response.Events)
	}
}

func TestPitfallWatchAcrossASnapshot(t *testing.T) {
	t.Parallel()
	for _, compact := range []bool{false, true} {
		t.Run(fmt.Sprint("compact=", compact), func(t *testing.T) {
			ctx := begin(t)
			c := harness.New(t, harness.Config{Size: 3, Flags: shortLog, Partitionable: true}).Start()
			client, behind := c.Leader().Client(), c.Follower()
			w := openWatch(ctx, t, behind)
			w.create(everythingFrom(0))
			put(t, client, "k", "v")
			next := requireConsecutive(t, 2, w.next().Events)

			c.Isolate(behind)
			missed := outrunLog(t, client)
			if compact {
				must(client.Compact(ctx, missed))(t)
				outrunLog(t, client) // So that the snapshot includes the compaction.
			}
			require.EqualValues(t, 2, behind.Status().Header.Revision, "the partition leaks")
			c.Heal()
			c.Converge()
			for last := putEventually(t, client, "k", "live"); next <= last; {
				response := w.next()
				if response.Canceled && compact {
					require.Equal(t, missed, response.CompactRevision)
					return
				}
				require.False(t, response.Canceled)
				next = requireConsecutive(t, next, response.Events)
			}
		})
	}
}

func TestPitfallFutureStartRevision(t *testing.T) {
	ctx := begin(t)
	flags := append([]string{"--watch-progress-notify-interval=100ms"}, shortLog...)
	c := harness.New(t, harness.Config{Size: 3, Flags: flags, Partitionable: true}).Start()
	client, behind := c.Leader().Client(), c.Follower()
	c.Isolate(behind)
	snapshot := outrunLog(t, client)

	// One start is reached by the snapshot, the other only afterwards.
	starts := []int64{snapshot - 50, snapshot + 10}
	var watches []rawWatch
	for _, start := range starts {
		w, create := openWatch(ctx, t, behind), everythingFrom(start)
		create.ProgressNotify = true
		require.EqualValues(t, 1, w.create(create).Header.Revision)
		w.keepRequestingProgress()
		watches = append(watches, w)
	}
	c.Heal()
	c.Converge()
	var last int64
	for last < starts[1]+5 {
		last = putEventually(t, client, "k", "v")
		time.Sleep(25 * time.Millisecond) // Room for a notification that should not come.
	}

	for i, w := range watches {
		for next := starts[i]; next <= last; {
			response := w.next()
			require.False(t, response.Canceled)
			require.GreaterOrEqual(t, response.Header.Revision, starts[i])
			next = requireConsecutive(t, next, response.Events)
		}
	}
}

func TestPitfallNoGapBetweenHistoryAndLive(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	harness.StartLoad(t, c.Client()).Advance(100)
	for i := range 45 {
		m := c.Members[i%len(c.Members)]
		streaming, stop := context.WithCancel(ctx)
		w := openWatch(streaming, t, m)
		now := get(t, m.Client(), "k").Header.Revision
		start := []int64{0, 0, now + 1, now, now - 50}[i%5]
		created := w.create(everythingFrom(start))
		require.Empty(t, created.Events)
		if start == 0 {
			start = created.Header.Revision + 1
		}
		for next := start; next < created.Header.Revision+20; {
			next = requireConsecutive(t, next, w.next().Events)
		}
		stop()
	}
}

func TestPitfallTxnOrder(t *testing.T) {
	ctx := begin(t)
	clients := clientsOf(harness.Start(t, 3))
	const workers, turns = 12, 25
	var revisions sync.Map
	concurrently(t, workers, func(i int) error {
		for n := range turns {
			value := fmt.Sprint(i, "/", n)
			seesOwnPut := []clientv3.Cmp{clientv3.Compare(clientv3.Value("k"), "=", value)}
			response, err := clients[i%len(clients)].Txn(ctx).Then(
				clientv3.OpPut("k", value), clientv3.OpGet("k"), clientv3.OpTxn(seesOwnPut, nil, nil)).Commit()
			if err != nil {
				return err
			}
			kv, revision := response.Responses[1].GetResponseRange().Kvs[0], response.Header.Revision
			if string(kv.Value) != value || kv.ModRevision != revision {
				return fmt.Errorf("the put of %s at %d was followed by a read of {%v}", value, revision, kv)
			}
			if response.Responses[2].GetResponseTxn().Succeeded {
				return fmt.Errorf("a nested compare saw the put of %s", value)
			}
			if other, shared := revisions.LoadOrStore(revision, value); shared {
				return fmt.Errorf("%s and %s share revision %d", value, other, revision)
			}
		}
		return nil
	})
	require.EqualValues(t, workers*turns, get(t, clients[0], "k").Kvs[0].Version)
}
