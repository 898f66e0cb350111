package interop

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

// shortTTL, in seconds, is brief enough to wait out, yet a loaded machine can renew within it.
const shortTTL = 5

// expiringKey writes a key with a lease of its own, which nobody renews.
func expiringKey(ctx context.Context, t testing.TB, client *clientv3.Client, key string, ttl int64) clientv3.LeaseID {
	t.Helper()
	lease := must(client.Grant(ctx, ttl))(t).ID
	put(t, client, key, "v", clientv3.WithLease(lease))
	return lease
}

// renewedKey writes a key whose lease the client keeps alive until ctx ends.
func renewedKey(ctx context.Context, t testing.TB, client *clientv3.Client, key string, ttl int64) {
	t.Helper()
	renewals := must(client.KeepAlive(ctx, expiringKey(ctx, t, client, key, ttl)))(t)
	require.Equal(t, ttl, receive(t, renewals).TTL)
}

func TestLeaseThroughEveryMember(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	granter := c.Follower()
	lease := must(granter.Client().Grant(ctx, longTTL))(t)
	require.EqualValues(t, 1, lease.Revision, "a grant takes no revision")
	require.EqualValues(t, granter.ID()&0x7fff, lease.ID>>48)
	put(t, granter.Client(), "a", "v", clientv3.WithLease(lease.ID))
	put(t, granter.Client(), "b", "v", clientv3.WithLease(lease.ID))

	for _, m := range c.Members {
		client := m.Client()
		get(t, client, "a") // The list of leases is local, so let the member catch up.
		require.Equal(t, []clientv3.LeaseStatus{{ID: lease.ID}}, must(client.Leases(ctx))(t).Leases)
		require.EqualValues(t, longTTL, must(client.KeepAliveOnce(ctx, lease.ID))(t).TTL)
		left := must(client.TimeToLive(ctx, lease.ID, clientv3.WithAttachedKeys()))(t)
		require.EqualValues(t, longTTL, left.GrantedTTL)
		require.InDelta(t, longTTL-30, left.TTL, 30)
		require.ElementsMatch(t, [][]byte{[]byte("a"), []byte("b")}, left.Keys)
		require.Empty(t, must(client.TimeToLive(ctx, lease.ID))(t).Keys)
	}

	require.EqualValues(t, 4, must(granter.Client().Revoke(ctx, lease.ID))(t).Header.Revision)
	for _, m := range c.Members {
		require.Zero(t, get(t, m.Client(), "", clientv3.WithPrefix()).Count)
	}
	require.EqualValues(t, -1, must(granter.Client().TimeToLive(ctx, lease.ID))(t).TTL)
	require.Empty(t, must(granter.Client().Leases(ctx))(t).Leases)
}

func TestLeaseKeepAliveAnswersInOrderThenEnds(t *testing.T) {
	ctx := begin(t)
	leases := pb.NewLeaseClient(harness.Start(t, 3).Follower().Conn())
	require.EqualValues(t, 2, must(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: -1}))(t).TTL, "the minimum TTL")
	const count = 40
	ttlOf := func(id int64) int64 { return id % 2 * (longTTL + id) } // Even ids are never granted.
	for id := int64(1); id <= count; id += 2 {
		must(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: ttlOf(id)}))(t)
	}
	stream := must(leases.LeaseKeepAlive(ctx))(t)
	for id := int64(1); id <= count; id++ {
		require.NoError(t, stream.Send(&pb.LeaseKeepAliveRequest{ID: id}))
	}
	require.NoError(t, stream.CloseSend())
	for id := int64(1); id <= count; id++ {
		response := must(stream.Recv())(t)
		requireProto(t, &pb.LeaseKeepAliveResponse{Header: response.Header, ID: id, TTL: ttlOf(id)}, response)
	}
	require.Equal(t, io.EOF, errorOf(stream.Recv()))
}

func TestLeaseExpiresUnlessRenewed(t *testing.T) {
	ctx := begin(t)
	client := harness.Start(t, 3).Follower().Client()
	renewing, stopRenewing := context.WithCancel(ctx)
	defer stopRenewing()
	renewedKey(renewing, t, client, "renewed", shortTTL)
	granted := time.Now()
	lease := expiringKey(ctx, t, client, "abandoned", shortTTL+1)

	watch := client.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(4))
	requireEvents(t, watch, "delete abandoned@4")
	require.GreaterOrEqual(t, time.Since(granted), (shortTTL+1)*time.Second, "it expired early")
	require.EqualValues(t, -1, must(client.TimeToLive(ctx, lease))(t).TTL)
	require.Equal(t, "v", valueOf(t, client, "renewed"))
	stopRenewing()
	requireEvents(t, watch, "delete renewed@5")
}

func TestLeaseAcrossALeaderChange(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	leader, client := c.Leader(), c.Follower().Client()
	// The client gives up on a lease that goes unanswered for a TTL, and an election takes some of that.
	const ttl = 2 * shortTTL
	renewedKey(ctx, t, c.Client(), "renewed", ttl)
	expiringKey(ctx, t, client, "abandoned", ttl+1)
	aged := expiringKey(ctx, t, client, "aged", longTTL)
	harness.Eventually(t, "the lease to age", func(ctx context.Context) error {
		return expect(true, must(client.TimeToLive(ctx, aged))(t).TTL < longTTL-3)
	})

	killed := time.Now()
	leader.Kill()
	c.Leader()
	harness.Eventually(t, "the new leader to restart the clock", func(ctx context.Context) error {
		left, err := client.TimeToLive(ctx, aged)
		if err != nil {
			return err
		}
		return expect(true, float64(left.TTL) >= longTTL-time.Since(killed).Seconds()-1)
	})
	waitForCount(t, client, "abandoned", 0)
	require.Equal(t, []string{"aged", "renewed"}, keysOf(get(t, client, "", clientv3.WithPrefix()).Kvs))
}

func TestLeaseSurvivesARestart(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t, "--feature-gates=LeaseCheckpoint=true,LeaseCheckpointPersist=true")
	client := m.Client()
	kept := expiringKey(ctx, t, client, "kept", longTTL)
	expiringKey(ctx, t, client, "brief", shortTTL)
	m.Kill()
	m.Start()
	waitForCount(t, client, "brief", 0)
	require.Equal(t, [][]byte{[]byte("kept")}, must(client.TimeToLive(ctx, kept, clientv3.WithAttachedKeys()))(t).Keys)
	must(client.Revoke(ctx, kept))(t)
	require.Zero(t, get(t, client, "kept").Count)
}
