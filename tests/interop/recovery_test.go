package interop

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

// shortLog makes a member that misses a few dozen entries need a snapshot.
var shortLog = []string{"--snapshot-count=20", "--snapshot-catchup-entries=5"}

// outrunLog writes enough entries for a shortLog to be cut, and returns the last revision.
func outrunLog(t testing.TB, kv clientv3.KV) (revision int64) {
	t.Helper()
	for i := range 150 {
		revision = putEventually(t, kv, fmt.Sprint("filler/", i%10), strings.Repeat("v", 1000))
	}
	return revision
}

func TestRecoveryFromKillingEverything(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			c := harness.Start(t, size, "--snapshot-count=100")
			load := harness.StartLoad(t, c.Client())
			for range 3 {
				load.Advance(120)
				c.Kill()
				c.Start()
			}
			load.Advance(20)
			load.Verify(c)
		})
	}
}

func TestRecoveryFromKillingEachProcess(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(harness.Seed(t), 0))
	c := harness.Start(t, 3)
	load := harness.StartLoad(t, c.Client())
	for _, victim := range []func() *harness.Member{func() *harness.Member { return c.Leader() }, c.Follower} {
		for _, i := range random.Perm(len(victim().Pids())) {
			load.Advance(30)
			m := victim()
			pids := m.Pids()
			m.KillOne(pids[i%len(pids)])
		}
	}
	load.Advance(30)
	load.Verify(c)
}

func TestRecoveryOfFiveFromLosingTwo(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 5)
	load := harness.StartLoad(t, c.Client())
	for range 2 {
		load.Advance(50)
		c.Leader().Kill()
	}
	load.Advance(50)
	c.Start()
	load.Verify(c)
}

func TestRecoveryByRollingRestart(t *testing.T) {
	t.Parallel()
	// Long enough that an election, unlike a hand-over, shows in the leader's absence.
	c := harness.Start(t, 3, "--election-timeout=3000")
	load := harness.StartLoad(t, c.Client())
	load.Advance(30)
	leader := c.Leader()
	followers := c.Others(leader)
	leader.Stop()
	require.True(t, slices.ContainsFunc(followers, func(m *harness.Member) bool { return m.Status().Leader == m.ID() }),
		"SIGTERM hands over first")
	leader.Start()
	for _, m := range followers {
		load.Advance(30)
		m.Stop()
		m.Start()
	}
	load.Verify(c)
}

func TestRecoveryBySnapshot(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3, shortLog...)
	client, behind := c.Leader().Client(), c.Follower()
	revoked := expiringKey(ctx, t, client, "revoked", longTTL)
	get(t, behind.Client(), "revoked")
	behind.Kill()

	must(client.Revoke(ctx, revoked))(t)
	granted := expiringKey(ctx, t, client, "granted", longTTL)
	putMany(t, client, "bulk/", 1000, strings.Repeat("v", 5000))
	compacted := put(t, client, "k", "old")
	must(client.Compact(ctx, compacted))(t)
	put(t, client, "k", "new")
	outrunLog(t, client)

	for range 2 { // The second start is from the installed snapshot.
		behind.Start()
		c.Converge()
		local := behind.Client()
		require.Equal(t, "old", valueOf(t, local, "k", clientv3.WithRev(compacted), clientv3.WithSerializable()))
		require.Equal(t, rpctypes.ErrCompacted, errorOf(local.Get(ctx, "k", clientv3.WithRev(compacted-1))))
		require.Equal(t, []clientv3.LeaseStatus{{ID: granted}}, must(local.Leases(ctx))(t).Leases)
		behind.Kill()
	}
	behind.Start()
	must(client.Revoke(ctx, granted))(t)
	require.Zero(t, get(t, behind.Client(), "granted").Count, "the snapshot carries which keys a lease holds")
}

func TestRecoveryDropsWhatADeposedLeaderDidAlone(t *testing.T) {
	ctx := begin(t)
	c := harness.New(t, harness.Config{Size: 3, Partitionable: true}).Start()
	old := c.Leader()
	put(t, old.Client(), "k", "before")
	c.Isolate(old)
	lonely := inBackground(func() (*clientv3.PutResponse, error) { return old.Client().Put(ctx, "lonely", "v") })
	putEventually(t, c.Leader(old).Client(), "k", "after")
	read := inBackground(func() (*clientv3.GetResponse, error) { return old.Client().Get(ctx, "k") })
	require.Equal(t, "before", valueOf(t, old.Client(), "k", clientv3.WithSerializable()))
	harness.Eventually(t, "the old leader to step down", func(context.Context) error { return expect(0, old.Status().Leader) })

	c.Heal()
	if response, err := await(t, read); err == nil {
		require.Equal(t, "after", string(response.Kvs[0].Value), "a linearizable read went back in time")
	}
	if _, err := await(t, lonely); err == nil {
		require.Equal(t, "v", valueOf(t, c.Leader().Client(), "lonely"), "an acknowledged write was lost")
	}
	c.Converge()
}
