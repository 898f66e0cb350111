//go:build slow

package interop

// These wait for timers that etcd fixes at five minutes. Run them with: scripts/interop -tags slow -run Slow

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

const fixedPeriod = 5 * time.Minute

func TestSlowCompactionByRevision(t *testing.T) {
	t.Parallel()
	client := harness.Single(t, "--auto-compaction-mode=revision", "--auto-compaction-retention=5").Client()
	var last int64
	for range 20 {
		last = put(t, client, "k", "v")
	}
	require.Eventually(t, func() bool {
		return errorOf(client.Get(t.Context(), "k", clientv3.WithRev(last-6))) == rpctypes.ErrCompacted
	}, fixedPeriod+harness.Patience, time.Second)
	require.Equal(t, "v", valueOf(t, client, "k", clientv3.WithRev(last-5)))
}

func TestSlowLeaseCheckpoint(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := harness.Start(t, 3, "--feature-gates=LeaseCheckpoint=true")
	leader, client := c.Leader(), c.Follower().Client()
	const ttl = 3600
	lease := must(client.Grant(ctx, ttl))(t).ID
	time.Sleep(fixedPeriod - 10*time.Second)
	// The checkpoint is the only entry that an idle cluster logs.
	index := leader.Status().RaftIndex
	require.Eventually(t, func() bool { return leader.Status().RaftIndex > index }, harness.Patience, time.Second)
	leader.Kill()
	putEventually(t, client, "k", "v")
	require.InDelta(t, ttl-fixedPeriod.Seconds(), must(client.TimeToLive(ctx, lease))(t).TTL, 60)
}
