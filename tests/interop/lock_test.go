package interop

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/grpc/codes"

	"bulkhead/tests/interop/harness"
)

func grant(ctx context.Context, t testing.TB, m *harness.Member, ttl int64) int64 {
	t.Helper()
	return int64(must(m.Client().Grant(ctx, ttl))(t).ID)
}

func lockThrough(ctx context.Context, m *harness.Member, lease int64) <-chan result[*v3lockpb.LockResponse] {
	locks := v3lockpb.NewLockClient(m.Conn())
	return inBackground(func() (*v3lockpb.LockResponse, error) {
		return locks.Lock(ctx, &v3lockpb.LockRequest{Name: []byte("lock"), Lease: lease})
	})
}

func unlockThrough(ctx context.Context, t testing.TB, m *harness.Member, key []byte) int64 {
	t.Helper()
	return must(v3lockpb.NewLockClient(m.Conn()).Unlock(ctx, &v3lockpb.UnlockRequest{Key: key}))(t).Header.Revision
}

func TestLockIsGrantedInOrder(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	first := c.Members[0]
	var leases []int64
	var calls []<-chan result[*v3lockpb.LockResponse]
	for i, m := range c.Members {
		leases = append(leases, grant(ctx, t, m, longTTL))
		calls = append(calls, lockThrough(ctx, m, leases[i]))
		waitForCount(t, first.Client(), "lock/", int64(i+1))
	}
	held := must(await(t, calls[0]))(t)
	require.Equal(t, fmt.Sprintf("lock/%x", leases[0]), string(held.Key))
	require.Equal(t, held.Key, must(await(t, lockThrough(ctx, first, leases[0])))(t).Key, "the holder may ask again")
	require.Empty(t, calls[1])

	released := unlockThrough(ctx, t, c.Members[2], held.Key)
	held = must(await(t, calls[1]))(t)
	require.Equal(t, released, held.Header.Revision)
	require.Equal(t, leases[1], get(t, first.Client(), string(held.Key)).Kvs[0].Lease)
	require.Empty(t, calls[2])

	released = must(first.Client().Revoke(ctx, clientv3.LeaseID(leases[1])))(t).Header.Revision
	require.Equal(t, released, must(await(t, calls[2]))(t).Header.Revision)
}

func TestLockLeasesAndCancellation(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	client := m.Client()
	requireStatus(t, codes.Unknown, "etcdserver: requested lease not found", errorOf(await(t, lockThrough(ctx, m, 404))))
	held := must(await(t, lockThrough(ctx, m, 0)))(t)
	lease := clientv3.LeaseID(get(t, client, string(held.Key)).Kvs[0].Lease)
	require.EqualValues(t, 60, must(client.TimeToLive(ctx, lease))(t).GrantedTTL)

	waiting, giveUp := context.WithCancel(ctx)
	lockThrough(waiting, m, grant(ctx, t, m, longTTL))
	waitForCount(t, client, "lock/", 2)
	giveUp()
	waitForCount(t, client, "lock/", 1)

	// The service and the client's recipe exclude each other.
	mutex := concurrency.NewMutex(newSession(t, client), "lock")
	require.Equal(t, concurrency.ErrLocked, mutex.TryLock(ctx))
	unlockThrough(ctx, t, m, held.Key)
	require.NoError(t, mutex.TryLock(ctx))
}

func TestLockElectionService(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	name := []byte("office")
	api := func(i int) v3electionpb.ElectionClient { return v3electionpb.NewElectionClient(c.Members[i].Conn()) }
	requireStatus(t, codes.Unknown, "election: no leader", errorOf(api(0).Leader(ctx, &v3electionpb.LeaderRequest{Name: name})))
	observer := must(api(2).Observe(ctx, &v3electionpb.LeaderRequest{Name: name}))(t)
	observed := func() string { return string(must(observer.Recv())(t).Kv.Value) }

	lease := grant(ctx, t, c.Members[0], longTTL)
	alice := must(api(0).Campaign(ctx, &v3electionpb.CampaignRequest{Name: name, Lease: lease, Value: []byte("alice")}))(t).Leader
	requireProto(t, &v3electionpb.LeaderKey{Name: name, Key: fmt.Appendf(nil, "office/%x", lease), Rev: 2, Lease: lease}, alice)
	require.Equal(t, "alice", observed())
	second, request := api(1), &v3electionpb.CampaignRequest{Name: name, Lease: grant(ctx, t, c.Members[1], longTTL), Value: []byte("bob")}
	bob := inBackground(func() (*v3electionpb.CampaignResponse, error) { return second.Campaign(ctx, request) })
	waitForCount(t, c.Members[0].Client(), "office/", 2)

	must(api(1).Proclaim(ctx, &v3electionpb.ProclaimRequest{Leader: alice, Value: []byte("alice again")}))(t)
	require.Equal(t, "alice again", observed())
	require.Equal(t, "alice again", string(must(api(2).Leader(ctx, &v3electionpb.LeaderRequest{Name: name}))(t).Kv.Value))
	require.Empty(t, bob)

	must(api(0).Resign(ctx, &v3electionpb.ResignRequest{Leader: alice}))(t)
	require.EqualValues(t, 3, must(await(t, bob))(t).Leader.Rev)
	require.Equal(t, "bob", observed())
	requireStatus(t, codes.Unknown, "election: not leader", errorOf(api(0).Proclaim(ctx, &v3electionpb.ProclaimRequest{Leader: alice})))
	requireStatus(t, codes.Unknown, `"leader" field must be provided`, errorOf(api(0).Resign(ctx, &v3electionpb.ResignRequest{})))
}

// Every leader keeps its place for the length of a pause.
var patientElections = []string{"--election-timeout=3000", "--heartbeat-interval=100"}

func TestLockWaiterThatGivesUpWithoutAQuorumLeaves(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	m := c.Follower()
	held := must(await(t, lockThrough(ctx, m, grant(ctx, t, m, longTTL))))(t)
	waiting, giveUp := context.WithCancel(ctx)
	lockThrough(waiting, m, grant(ctx, t, m, longTTL))
	awaitMetrics(t, m.ClientURL, memberWatchers+" == 1")
	others := c.Others(m)
	for _, other := range others {
		other.Kill()
	}
	awaitMetrics(t, m.ClientURL, "etcd_server_has_leader == 0")
	const failed = "etcd_server_proposals_failed_total"
	before := scrape(t, m.ClientURL).sum(failed)
	giveUp()
	harness.Eventually(t, "the first removal to time out", func(context.Context) error {
		return expect(true, scrape(t, m.ClientURL).sum(failed) > before)
	})
	c.Start()
	waitForCount(t, m.Client(), "lock/", 1)
	require.Len(t, get(t, m.Client(), string(held.Key)).Kvs, 1)
}

func TestLockWaiterThatGivesUpBeforeItsPutCommitsLeaves(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3, patientElections...)
	m := c.Leader()
	abandoned, next := grant(ctx, t, m, longTTL), grant(ctx, t, m, longTTL)
	others := c.Others(m)
	for _, other := range others {
		other.Pause()
	}
	waiting, giveUp := context.WithCancel(ctx)
	lockThrough(waiting, m, abandoned)
	awaitMetrics(t, m.ClientURL, "etcd_server_proposals_pending == 1")
	giveUp()
	awaitMetrics(t, m.ClientURL, "etcd_server_proposals_pending == 0")
	for _, other := range others {
		other.Resume()
	}
	must(await(t, lockThrough(ctx, m, next)))(t)
}

func TestLockIsNotTakenFromALaterCallWithTheSameLease(t *testing.T) {
	ctx := begin(t)
	c := harness.New(t, harness.Config{Size: 3, Partitionable: true}).Start()
	leader, m := c.Leader(), c.Follower()
	held := must(await(t, lockThrough(ctx, leader, grant(ctx, t, leader, longTTL))))(t)
	lease := grant(ctx, t, m, longTTL)
	waiting, giveUp := context.WithCancel(ctx)
	lockThrough(waiting, m, lease)
	awaitMetrics(t, m.ClientURL, memberWatchers+" == 1")
	c.Isolate(m)
	awaitMetrics(t, m.ClientURL, "etcd_server_has_leader == 0")
	giveUp()
	awaitMetrics(t, m.ClientURL, "etcd_server_proposals_pending == 1")

	again := lockThrough(ctx, leader, lease)
	unlockThrough(ctx, t, leader, held.Key)
	held = must(await(t, again))(t)
	c.Heal()
	putEventually(t, m.Client(), "after", "the removal")
	awaitMetrics(t, m.ClientURL, "etcd_server_proposals_pending == 0")
	require.Len(t, get(t, m.Client(), string(held.Key)).Kvs, 1)
}

func TestLockIsNotTakenFromAnEarlierCallWithTheSameLease(t *testing.T) {
	ctx := begin(t)
	c := harness.New(t, harness.Config{Size: 3, Partitionable: true}).Start()
	leader, m := c.Leader(), c.Follower()
	campaign := func(ctx context.Context, at *harness.Member, lease int64, value string) <-chan result[*v3electionpb.CampaignResponse] {
		api := v3electionpb.NewElectionClient(at.Conn())
		return inBackground(func() (*v3electionpb.CampaignResponse, error) {
			return api.Campaign(ctx, &v3electionpb.CampaignRequest{Name: []byte("office"), Lease: lease, Value: []byte(value)})
		})
	}
	incumbent := must(await(t, campaign(ctx, leader, grant(ctx, t, leader, longTTL), "incumbent")))(t)
	lease := grant(ctx, t, leader, longTTL)
	earlier := campaign(ctx, leader, lease, "earlier")
	awaitMetrics(t, leader.ClientURL, memberWatchers+" == 1")
	waiting, giveUp := context.WithCancel(ctx)
	campaign(waiting, m, lease, "later")
	awaitMetrics(t, m.ClientURL, memberWatchers+" == 1")
	c.Isolate(m)
	must(leader.Client().Delete(ctx, string(incumbent.Leader.Key)))(t)
	elected := must(await(t, earlier))(t)
	giveUp()
	awaitMetrics(t, m.ClientURL, memberWatchers+" == 0")

	c.Heal()
	putEventually(t, m.Client(), "after", "the removal")
	awaitMetrics(t, m.ClientURL, "etcd_server_proposals_pending == 0")
	require.Len(t, get(t, m.Client(), string(elected.Leader.Key)).Kvs, 1)
}

func TestLockWaiterLeavesWhenItsFrontEndIsReplaced(t *testing.T) {
	ctx := begin(t)
	_, members := startInstalled(t, harness.Config{Size: 1}, nil)
	m := members[0]
	must(await(t, lockThrough(ctx, m.Member, grant(ctx, t, m.Member, longTTL))))(t)
	waiter := lockThrough(ctx, m.Member, grant(ctx, t, m.Member, longTTL))
	awaitMetrics(t, m.ClientURL, memberWatchers+" == 1")
	m.succeeds("component", "restart", "api")
	require.Error(t, errorOf(await(t, waiter)))
	waitForCount(t, m.Client(), "lock/", 1)
}

func TestLockWaiterLeavesWhenItsFrontEndIsKilled(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	held := must(await(t, lockThrough(ctx, m, grant(ctx, t, m, longTTL))))(t)
	waiter := lockThrough(ctx, m, grant(ctx, t, m, longTTL))
	awaitMetrics(t, m.ClientURL, memberWatchers+" == 1")
	m.KillOne(pidOfProgram(t, m, "bulkhead-apply")) // Its successor must learn of the waiter too.
	putEventually(t, m.Client(), "after", "the restart")
	m.KillOne(pidOfProgram(t, m, "bulkhead-api"))
	require.Error(t, errorOf(await(t, waiter)))
	waitForCount(t, m.Client(), "lock/", 1)
	require.Len(t, get(t, m.Client(), string(held.Key)).Kvs, 1)
}
