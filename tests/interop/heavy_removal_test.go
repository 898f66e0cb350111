package interop

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

const (
	doomedPrefix = "doomed/"
	// Long enough that renewals arrive in time on a loaded machine.
	heavyTTL = 10
	// The least that is allowed, so that a removal outgrows the memtables.
	smallStoreMemory = "--store-memory-bytes=16777216"
)

// inParallel makes count calls, up to width at a time. Each of those lanes ends at its first error.
func inParallel(width, count int, call func(i int) error) error {
	errs := make([]error, width)
	var lanes sync.WaitGroup
	for lane := range width {
		lanes.Go(func() {
			for i := lane; i < count && errs[lane] == nil; i += width {
				errs[lane] = call(i)
			}
		})
	}
	lanes.Wait()
	return cmp.Or(errs...)
}

// fill writes count keys under prefix, in transactions of up to 1 MB.
func fill(ctx context.Context, kv clientv3.KV, prefix string, count int, value string, options ...clientv3.OpOption) error {
	perTxn := max(1, min(128, 1e6/(len(prefix)+len(value))))
	return inParallel(8, (count+perTxn-1)/perTxn, func(txn int) error {
		var ops []clientv3.Op
		for i := txn * perTxn; i < min(count, (txn+1)*perTxn); i++ {
			ops = append(ops, clientv3.OpPut(numbered(prefix, i), value, options...))
		}
		return errorOf(kv.Txn(ctx).Then(ops...).Commit())
	})
}

func numbered(prefix string, i int) string { return fmt.Sprintf("%s%07d", prefix, i) }

// doomed is many keys under one lease, which is renewed until they are removed.
type doomed struct {
	client       *clientv3.Client
	count        int
	lease        clientv3.LeaseID
	stopRenewing context.CancelFunc
	revision     int64 // Of the last put.
}

func newDoomed(ctx context.Context, t *testing.T, client *clientv3.Client, count, valueBytes int) doomed {
	d := doomed{client: client, count: count, lease: must(client.Grant(ctx, heavyTTL))(t).ID}
	var renewing context.Context
	renewing, d.stopRenewing = context.WithCancel(ctx)
	must(client.KeepAlive(renewing, d.lease))(t)
	require.NoError(t, fill(ctx, client, doomedPrefix, count, noise(valueBytes), clientv3.WithLease(d.lease)))
	d.revision = get(t, client, "k").Header.Revision
	return d
}

// removals begin the removal of the keys. Its effect shows whether it worked, since the call may time out before that.
var removals = map[string]func(context.Context, doomed){
	"delete":     func(ctx context.Context, d doomed) { d.client.Delete(ctx, doomedPrefix, clientv3.WithPrefix()) },
	"revocation": func(ctx context.Context, d doomed) { d.client.Revoke(ctx, d.lease) },
	"expiry":     func(_ context.Context, d doomed) { d.stopRenewing() },
}

// readUntilGone requires that every read sees all the keys or none, as befits its revision.
func (d doomed) readUntilGone(ctx context.Context, kv clientv3.KV, options ...clientv3.OpOption) error {
	for gone := false; !gone; {
		response, err := kv.Txn(ctx).Then(
			clientv3.OpGet(doomedPrefix, append(options, clientv3.WithPrefix(), clientv3.WithCountOnly())...),
			clientv3.OpGet(numbered(doomedPrefix, 0), append(options, clientv3.WithKeysOnly())...),
			clientv3.OpGet(numbered(doomedPrefix, d.count-1), append(options, clientv3.WithKeysOnly())...)).Commit()
		if isOverload(err) && ctx.Err() == nil {
			continue
		} else if err != nil {
			return err
		}
		want := []int64{int64(d.count), 1, 1}
		if gone = response.Header.Revision > d.revision; gone {
			want = []int64{0, 0, 0}
		}
		for i, each := range response.Responses {
			if got := each.GetResponseRange().Count; got != want[i] {
				return fmt.Errorf("read %d at revision %d found %d keys, not %d", i, response.Header.Revision, got, want[i])
			}
		}
	}
	return nil
}

// requireEvents requires the deletion of each key, in one response and one revision.
func (d doomed) requireEvents(t *testing.T, watch clientv3.WatchChan) {
	t.Helper()
	response := receive(t, watch)
	require.NoError(t, response.Err())
	require.Equal(t, d.count, len(response.Events))
	for i, event := range response.Events {
		if event.Type != mvccpb.DELETE || event.Kv.ModRevision != d.revision+1 || string(event.Kv.Key) != numbered(doomedPrefix, i) {
			t.Fatalf("event %d is %v", i, event)
		}
	}
}

func (d doomed) watch(ctx context.Context, watcher clientv3.Watcher) clientv3.WatchChan {
	return watcher.Watch(ctx, doomedPrefix, clientv3.WithPrefix(), clientv3.WithRev(d.revision+1))
}

// trackApplierMemory returns a function that says by how many MiB the applier has at most grown since.
func trackApplierMemory(t *testing.T, m *harness.Member) (growth func() int) {
	pid := pidOfProgram(t, m, "bulkhead-apply")
	peak := func() int {
		return must(strconv.Atoi(strings.TrimSuffix(procStatusField(pid, "VmHWM"), " kB")))(t) >> 10
	}
	require.NoError(t, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0)) // Resets the peak.
	before := peak()
	return func() int { return peak() - before }
}

func requireTerm(t *testing.T, c *harness.Cluster, term uint64) {
	t.Helper()
	for _, m := range c.Members {
		require.Equal(t, term, m.Status().RaftTerm, "there was an election")
	}
}

// The Heavy tests do not run in parallel, since they would starve the tests beside them.
func TestHeavyRemovalIsAtomicInBoundedMemoryWithoutAnElection(t *testing.T) {
	for _, shape := range []struct{ members, keys, valueBytes int }{{sized(1, 3), 400, 500_000}, {3, sized(50_000, 500_000), 400}} {
		for name, remove := range removals {
			t.Run(fmt.Sprintf("%s of %d keys", name, shape.keys), func(t *testing.T) {
				ctx := harness.Context(t)
				c := harness.Start(t, shape.members, append(slices.Clone(patientFlags), smallStoreMemory)...)
				d := newDoomed(ctx, t, c.Client(), shape.keys, shape.valueBytes)
				term := c.Leader().Status().RaftTerm
				var readers []<-chan error
				for _, m := range c.Members {
					client := m.Client()
					waitForCount(t, client, doomedPrefix, int64(d.count))
					for _, options := range [][]clientv3.OpOption{nil, {clientv3.WithSerializable()}} {
						done := make(chan error, 1)
						go func() { done <- d.readUntilGone(ctx, client, options...) }()
						readers = append(readers, done)
					}
				}
				// A watcher's member holds all the events of the revision, so with many keys another member is measured.
				watch, growth := d.watch(ctx, c.Members[0].Client()), trackApplierMemory(t, c.Members[shape.members-1])
				remove(ctx, d)
				for _, done := range readers {
					require.NoError(t, <-done)
				}
				d.requireEvents(t, watch)
				t.Logf("the applier grew by %d MiB", growth())
				require.Less(t, growth(), 64)
				requireTerm(t, c, term)
				requireSameState(t, c)
			})
		}
	}
}

func TestHeavyRemovalSurvivesAKillHalfWay(t *testing.T) {
	for name, remove := range removals {
		t.Run(name, func(t *testing.T) {
			ctx := harness.Context(t)
			m := lone(t, harness.ServerBinary(), smallStoreMemory)
			disk := useFaultyDisk(t, m)
			m.Start()
			d := newDoomed(ctx, t, m.Client(), sized(100_000, 500_000), 100)
			must(m.Client().Defragment(ctx, m.ClientURL))(t) // So that the next flushes are the removal's.
			hash := must(m.Client().HashKV(ctx, m.ClientURL, d.revision))(t).Hash

			disk.setRule("sync cut=3", "db-1/MANIFEST") // Each flush syncs it.
			var removing sync.WaitGroup
			removing.Go(func() { remove(ctx, d) })
			harness.Eventually(t, "a flush", func(context.Context) error { return expect(true, disk.isOff()) })
			m.Kill()
			disk.heal()
			offline(m, "verify").ok(t)
			m.Start()
			removing.Wait()
			require.Contains(t, m.Log(), "taking back an entry that was half applied")

			require.NoError(t, d.readUntilGone(ctx, m.Client(), clientv3.WithSerializable()))
			d.requireEvents(t, d.watch(ctx, m.Client()))
			require.Equal(t, hash, must(m.Client().HashKV(ctx, m.ClientURL, d.revision))(t).Hash)
			require.Empty(t, must(m.Client().TimeToLive(ctx, d.lease, clientv3.WithAttachedKeys()))(t).Keys)
			m.Stop()
			require.Contains(t, offline(m, "verify").ok(t), fmt.Sprintf("revision %d, compacted -1, keys 0\n", d.revision+1))
		})
	}
}
