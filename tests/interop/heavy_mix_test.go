package interop

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"bulkhead/tests/interop/harness"
)

// isOverload is true of a request that was shed or timed out, which a busy member may do to any.
func isOverload(err error) bool {
	code := status.Code(err)
	if known := (rpctypes.EtcdError{}); errors.As(err, &known) {
		code = known.Code()
	}
	return code == codes.Unavailable || code == codes.DeadlineExceeded
}

const basePrefix = "base/" // Keys that stay, for the heavy reads.

// neighbour is a client that sends one heavy request after another.
type neighbour struct {
	*clientv3.Client
	random *rand.Rand
	prefix string // Its own.
}

// some is between half of most and most, or four times that with -long.
func (n neighbour) some(most int) int { return sized(1, 4) * (most/2 + n.random.IntN(most/2)) }

func (n neighbour) deleteOwn(ctx context.Context, options ...clientv3.OpOption) error {
	return errorOf(n.Delete(ctx, n.prefix, append(options, clientv3.WithPrefix())...))
}

func (n neighbour) fillUnderLease(ctx context.Context, ttl int64) (clientv3.LeaseID, error) {
	lease, err := n.Grant(ctx, ttl)
	if err != nil {
		return 0, err
	}
	return lease.ID, fill(ctx, n, n.prefix, n.some(20_000), "leased", clientv3.WithLease(lease.ID))
}

var heavyRequests = map[string]func(context.Context, neighbour) error{
	"large Txns": func(ctx context.Context, n neighbour) error {
		var nested []clientv3.Op
		for i := range 60 {
			var puts []clientv3.Op
			for j := range 60 {
				puts = append(puts, clientv3.OpPut(numbered(n.prefix, 60*i+j), "nested"))
			}
			nested = append(nested, clientv3.OpTxn(nil, puts, nil))
		}
		return inParallel(8, n.some(8), func(int) error { return errorOf(n.Txn(ctx).Then(nested...).Commit()) })
	},
	"range compares": func(ctx context.Context, n neighbour) error {
		compares := slices.Repeat([]clientv3.Cmp{clientv3.Compare(clientv3.Version(basePrefix), ">", 0).WithPrefix()}, 128)
		return errorOf(n.Txn(ctx).If(compares...).Commit())
	},
	"range compares before a write": func(ctx context.Context, n neighbour) error {
		compares := slices.Repeat([]clientv3.Cmp{clientv3.Compare(clientv3.Value(basePrefix), "!=", "").WithPrefix()}, 16)
		return errorOf(n.Txn(ctx).If(compares...).Then(clientv3.OpPut(n.prefix, "v")).Commit())
	},
	"a delete": func(ctx context.Context, n neighbour) error {
		return errors.Join(fill(ctx, n, n.prefix, n.some(20_000), noise(100)), n.deleteOwn(ctx, clientv3.WithPrevKV()))
	},
	"a revocation": func(ctx context.Context, n neighbour) error {
		lease, err := n.fillUnderLease(ctx, longTTL)
		if err != nil {
			return err
		}
		return errors.Join(errorOf(n.TimeToLive(ctx, lease, clientv3.WithAttachedKeys())), errorOf(n.Revoke(ctx, lease)))
	},
	"an expiry": func(ctx context.Context, n neighbour) error {
		if _, err := n.fillUnderLease(ctx, 5); !errors.Is(err, rpctypes.ErrLeaseNotFound) { // It may expire half full.
			return err
		}
		return nil
	},
	"sorts": func(ctx context.Context, n neighbour) error {
		target := []clientv3.SortTarget{clientv3.SortByValue, clientv3.SortByModRevision, clientv3.SortByVersion}[n.random.IntN(3)]
		return errorOf(n.Get(ctx, basePrefix, clientv3.WithPrefix(), clientv3.WithSort(target, clientv3.SortDescend)))
	},
	"large ranges": func(ctx context.Context, n neighbour) error {
		return inParallel(8, n.some(8), func(int) error { return errorOf(n.Get(ctx, basePrefix, clientv3.WithPrefix())) })
	},
	"a compaction": func(ctx context.Context, n neighbour) error {
		written, err := n.Put(ctx, n.prefix, "v")
		if err != nil {
			return err
		}
		return errorOf(n.Compact(ctx, written.Header.Revision, clientv3.WithCompactPhysical()))
	},
	"a snapshot": func(ctx context.Context, n neighbour) error {
		snapshot, err := n.Snapshot(ctx)
		if err != nil {
			return err
		}
		defer snapshot.Close()
		return errorOf(io.Copy(io.Discard, snapshot))
	},
	"a hash":            func(ctx context.Context, n neighbour) error { return errorOf(n.HashKV(ctx, n.Endpoints()[0], 0)) },
	"a defragmentation": func(ctx context.Context, n neighbour) error { return errorOf(n.Defragment(ctx, n.Endpoints()[0])) },
	"many watchers": func(ctx context.Context, n neighbour) error {
		const events = 20
		prefix := fmt.Sprint(n.prefix, "watched/", n.random.Uint64(), "/")
		var watches []clientv3.WatchChan
		for range n.some(1000) {
			watches = append(watches, n.Watch(ctx, prefix, clientv3.WithPrefix()))
		}
		if err := fill(ctx, n, prefix, events, noise(500)); err != nil {
			return err
		}
		for _, watch := range watches {
			response := <-watch
			if err := errors.Join(response.Err(), ctx.Err()); err != nil {
				return err
			}
			if err := expect(events, len(response.Events)); err != nil {
				return err
			}
		}
		return nil
	},
	"many leases": func(ctx context.Context, n neighbour) error {
		return errors.Join(inParallel(64, n.some(5000), func(int) error { return errorOf(n.Grant(ctx, 5)) }), errorOf(n.Leases(ctx)))
	},
	"large keys": func(ctx context.Context, n neighbour) error {
		return errors.Join(fill(ctx, n, n.prefix+strings.Repeat("k", 1<<20), n.some(8), "v"), n.deleteOwn(ctx))
	},
	"large values": func(ctx context.Context, n neighbour) error {
		return errors.Join(fill(ctx, n, n.prefix, n.some(24), noise(1<<20)), n.deleteOwn(ctx, clientv3.WithPrevKV()))
	},
}

// send repeats a kind of request until it succeeds. Overload and another's compaction are the only excuses.
func (n neighbour) send(ctx context.Context, kind string) error {
	for {
		attempt, cancel := context.WithCancel(ctx)
		err := heavyRequests[kind](attempt, n)
		cancel()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil || !isOverload(err) && !errors.Is(err, rpctypes.ErrCompacted) {
			return fmt.Errorf("%s: %w", kind, err)
		}
	}
}

func TestHeavyMixCausesNoElectionAndLosesNoLease(t *testing.T) {
	const neighbours, leasesPerMember = 6, 10
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
	defer cancel()
	seed := harness.Seed(t)
	c := harness.Start(t, 3, patientFlags...)
	require.NoError(t, fill(ctx, c.Client(), basePrefix, sized(30_000, 100_000), noise(200)))
	term := c.Leader().Status().RaftTerm
	for _, m := range c.Members {
		for i := range leasesPerMember {
			lease := must(m.Client().Grant(ctx, heavyTTL))(t).ID
			put(t, m.Client(), numbered("renewed/"+m.Name, i), "v", clientv3.WithLease(lease))
			must(m.Client().KeepAlive(ctx, lease))(t)
		}
	}

	// Every kind is sent equally often. The seed chooses the order, the senders and the sizes.
	kinds := slices.Repeat(slices.Sorted(maps.Keys(heavyRequests)), sized(3, 6))
	rand.New(rand.NewPCG(seed, neighbours)).Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	var senders []neighbour
	for i := range neighbours {
		senders = append(senders, neighbour{harness.NewClient(t, c.Members[i%3].ClientURL), rand.New(rand.NewPCG(seed, uint64(i))), fmt.Sprint("own/", i, "/")})
	}
	require.NoError(t, inParallel(neighbours, len(kinds), func(i int) error {
		defer func(start time.Time) { t.Logf("%s took %v", kinds[i], time.Since(start).Round(time.Millisecond)) }(time.Now())
		if err := senders[i%neighbours].send(ctx, kinds[i]); err != nil {
			return err
		}
		if now, err := senders[i%neighbours].Get(ctx, "k", clientv3.WithSerializable()); err == nil && now.Header.RaftTerm != term {
			return fmt.Errorf("there was an election by the end of %s", kinds[i])
		}
		return nil
	}))

	// The last of the heavy work is the expiry of the leases that nobody renews.
	harness.Eventually(t, "the other leases to expire", func(ctx context.Context) error {
		list, err := c.Members[0].Client().Leases(ctx)
		if err != nil {
			return err
		}
		return expect(true, len(list.Leases) < 100)
	})
	require.Len(t, get(t, c.Client(), "renewed/", clientv3.WithPrefix()).Kvs, 3*leasesPerMember)
	requireTerm(t, c, term)
	requireSameState(t, c)
	requireDigestsAgree(t, c)
}
