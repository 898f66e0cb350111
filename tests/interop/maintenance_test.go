package interop

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"bulkhead/tests/interop/harness"
)

// noise is a value that no store can compress.
func noise(size int) string {
	value := make([]byte, size)
	rand.Read(value)
	return string(value)
}

func TestMaintenanceStatus(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3)
	leader := c.Leader()
	revision := put(t, leader.Client(), "k", "v")
	c.Converge()
	for _, m := range c.Members {
		harness.Eventually(t, "the storage version", func(context.Context) error { return expect("3.7.0", m.Status().StorageVersion) })
		status := m.Status()
		require.Equal(t, "3.7.4", status.Version)
		require.Equal(t, leader.ID(), status.Leader)
		require.Equal(t, revision, status.Header.Revision)
		require.Positive(t, status.RaftTerm)
		require.Equal(t, status.RaftTerm, status.Header.RaftTerm)
		require.Positive(t, status.RaftAppliedIndex)
		require.GreaterOrEqual(t, status.RaftIndex, status.RaftAppliedIndex)
		require.Positive(t, status.DbSizeInUse)
		require.GreaterOrEqual(t, status.DbSize, status.DbSizeInUse)
		require.EqualValues(t, 2<<30, status.DbSizeQuota)
		requireProto(t, &pb.DowngradeInfo{}, status.DowngradeInfo)
		require.Empty(t, status.Errors)
		require.False(t, status.IsLearner)
	}
}

func TestMaintenanceHashes(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	reference := harness.New(t, harness.Config{Size: 1, Binary: harness.ReferenceBinary()}).Start().Members[0]
	hashKV := func(m *harness.Member, revision int64) string {
		response := must(m.Client().HashKV(ctx, m.ClientURL, revision))(t)
		return fmt.Sprint(response.Hash, response.HashRevision, response.CompactRevision)
	}
	both := func(change func(*clientv3.Client)) {
		change(reference.Client())
		change(c.Leader().Client())
		c.Converge()
		require.Equal(t, hashKV(reference, 0), hashKV(c.Follower(), 0))
	}
	both(func(client *clientv3.Client) { putMany(t, client, "k", 500, "one") })
	both(func(client *clientv3.Client) { must(client.Delete(ctx, "k01", clientv3.WithPrefix()))(t) })
	both(func(client *clientv3.Client) { putMany(t, client, "k", 200, "two") })
	both(func(client *clientv3.Client) { must(client.Compact(ctx, 7, clientv3.WithCompactPhysical()))(t) })
	require.Equal(t, hashKV(reference, 8), hashKV(c.Follower(), 8))

	hash := func(m *harness.Member) uint32 {
		return must(pb.NewMaintenanceClient(m.Conn()).Hash(ctx, &pb.HashRequest{}))(t).Hash
	}
	harness.Eventually(t, "equal hashes of the whole store", func(context.Context) error {
		return expect([2]uint32{hash(c.Members[0]), hash(c.Members[0])}, [2]uint32{hash(c.Members[1]), hash(c.Members[2])})
	})
	before := hash(c.Leader())
	put(t, c.Leader().Client(), "k", "three")
	require.NotEqual(t, before, hash(c.Leader()))
}

func TestMaintenanceAlarms(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	raiser, m := c.Members[0], c.Members[1]
	kv, leases, key := pb.NewKVClient(m.Conn()), pb.NewLeaseClient(m.Conn()), []byte("k")
	alarm := func(action pb.AlarmRequest_AlarmAction, kind pb.AlarmType) []*pb.AlarmMember {
		request := &pb.AlarmRequest{Action: action, MemberID: raiser.ID(), Alarm: kind}
		return must(pb.NewMaintenanceClient(m.Conn()).Alarm(ctx, request))(t).Alarms
	}
	put(t, m.Client(), "k", "v")

	raised := alarm(pb.AlarmRequest_ACTIVATE, pb.AlarmType_NOSPACE)
	requireProto(t, &pb.AlarmMember{MemberID: raiser.ID(), Alarm: pb.AlarmType_NOSPACE}, raised[0])
	c.Kill()
	c.Start()
	require.Len(t, alarm(pb.AlarmRequest_GET, pb.AlarmType_NONE), 1, "an alarm survives a restart")
	require.Empty(t, alarm(pb.AlarmRequest_GET, pb.AlarmType_CORRUPT))
	require.Equal(t, []string{fmt.Sprint("memberID:", raiser.ID()), "alarm:NOSPACE"}, strings.Fields(m.Status().Errors[0]))
	requireStatus(t, codes.ResourceExhausted, noSpaceText, errorOf(kv.Put(ctx, &pb.PutRequest{Key: key})))
	requireStatus(t, codes.ResourceExhausted, noSpaceText, errorOf(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: 5})))
	require.Equal(t, rpctypes.ErrNoSpace, errorOf(m.Client().Txn(ctx).Else(clientv3.OpPut("k", "not taken")).Commit()))
	require.EqualValues(t, 1, must(m.Client().Delete(ctx, "k"))(t).Deleted)
	health := httpGet(t, m.ClientURL+"/health")
	require.Equal(t, 503, health.status)
	require.JSONEq(t, `{"health":"false","reason":"ALARM NOSPACE"}`, health.body)
	require.Equal(t, 200, httpGet(t, m.ClientURL+"/health?exclude=NOSPACE").status)
	require.Equal(t, 200, httpGet(t, m.ClientURL+"/readyz").status)
	require.Len(t, alarm(pb.AlarmRequest_DEACTIVATE, pb.AlarmType_NOSPACE), 1)
	require.Empty(t, alarm(pb.AlarmRequest_DEACTIVATE, pb.AlarmType_NOSPACE))
	revision := put(t, m.Client(), "k", "v")

	alarm(pb.AlarmRequest_ACTIVATE, pb.AlarmType_CORRUPT)
	for _, err := range []error{
		errorOf(kv.Put(ctx, &pb.PutRequest{Key: key})),
		errorOf(kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: key})),
		errorOf(kv.Compact(ctx, &pb.CompactionRequest{Revision: revision})),
		errorOf(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: 5})),
	} {
		requireStatus(t, codes.DataLoss, "etcdserver: corrupt cluster", err)
	}
	require.Equal(t, "v", valueOf(t, m.Client(), "k"))
	ready := httpGet(t, m.ClientURL+"/readyz")
	require.Equal(t, 503, ready.status)
	require.Contains(t, ready.body, "[-]data_corruption failed")
	require.Len(t, must(m.Client().AlarmDisarm(ctx, &clientv3.AlarmMember{}))(t).Alarms, 1)
	put(t, m.Client(), "k", "again")
}

func TestMaintenanceQuotaAndRecovery(t *testing.T) {
	ctx := begin(t)
	const quota, size = 4 << 20, 128 << 10
	c := harness.Start(t, 3, fmt.Sprint("--quota-backend-bytes=", quota))
	client := c.Follower().Client()
	written := 0
	harness.Eventually(t, "the quota to run out", func(context.Context) error {
		written += size
		return expect(rpctypes.ErrNoSpace, errorOf(client.Put(ctx, "k", noise(size))))
	})
	require.Greater(t, written, quota/2)
	harness.Eventually(t, "the alarm", func(ctx context.Context) error {
		return expect(true, len(must(client.AlarmList(ctx))(t).Alarms) > 0)
	})
	require.Equal(t, rpctypes.ErrNoSpace, errorOf(c.Leader().Client().Put(ctx, "small", "v")))

	// The steps of etcd's guide: compact, defragment every member, disarm.
	revision := get(t, client, "k").Header.Revision
	must(client.Compact(ctx, revision, clientv3.WithCompactPhysical()))(t)
	for _, m := range c.Members {
		harness.Eventually(t, m.Name+" to shrink", func(context.Context) error {
			must(client.Defragment(ctx, m.ClientURL))(t)
			return expect(true, m.Status().DbSize < quota/4)
		})
	}
	must(client.AlarmDisarm(ctx, &clientv3.AlarmMember{}))(t)
	for _, m := range c.Members {
		put(t, m.Client(), "k", noise(size))
		require.Empty(t, m.Status().Errors)
		require.EqualValues(t, quota, m.Status().DbSizeQuota)
	}
	c.Converge()
}

func TestMaintenanceDefragmentUnderLoad(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 1)
	m := c.Members[0]
	client := m.Client()
	const full = 16 << 20
	for i := range 32 {
		put(t, client, fmt.Sprint("big/", i), noise(full/32))
	}
	harness.Eventually(t, "the size to show", func(context.Context) error { return expect(true, m.Status().DbSize >= full) })
	load := harness.StartLoad(t, client)
	must(client.Delete(ctx, "big/", clientv3.WithPrefix()))(t)
	must(client.Compact(ctx, put(t, client, "k", "v"), clientv3.WithCompactPhysical()))(t)
	load.Advance(20)
	must(client.Defragment(ctx, m.ClientURL))(t)
	require.Less(t, m.Status().DbSize, int64(full/4))
	load.Advance(20)
	m.Kill()
	m.Start()
	load.Verify(c)
}

func TestMaintenanceMoveLeader(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	move := func(through *harness.Member, id uint64) error {
		return errorOf(pb.NewMaintenanceClient(through.Conn()).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: id}))
	}
	requireStatus(t, codes.FailedPrecondition, "etcdserver: not leader", move(c.Follower(), c.Follower().ID()))
	requireStatus(t, codes.FailedPrecondition, "etcdserver: bad leader transferee", move(c.Leader(), strangerID))
	require.NoError(t, move(c.Leader(), c.Leader().ID()))

	load := harness.StartLoad(t, c.Client())
	for _, target := range append(c.Others(c.Leader()), c.Leader()) {
		load.Advance(20)
		old := c.Leader()
		require.NoError(t, move(old, target.ID()))
		require.Equal(t, target.ID(), old.Status().Leader)
	}
	load.Verify(c)
}

func TestMaintenancePeriodicCompaction(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, "--auto-compaction-mode=periodic", "--auto-compaction-retention=2s")
	client := c.Follower().Client()
	old := put(t, client, "k", "old")
	newest := put(t, client, "k", "new")
	harness.Eventually(t, "a compaction", func(ctx context.Context) error {
		return expect(rpctypes.ErrCompacted, errorOf(client.Get(ctx, "k", clientv3.WithRev(old))))
	})
	require.Equal(t, "new", valueOf(t, client, "k", clientv3.WithRev(newest)))
}

func TestMaintenanceGRPCHealth(t *testing.T) {
	ctx := begin(t)
	health := healthpb.NewHealthClient(harness.Single(t).Conn())
	require.Equal(t, healthpb.HealthCheckResponse_SERVING, must(health.Check(ctx, &healthpb.HealthCheckRequest{}))(t).Status)
	requireStatus(t, codes.NotFound, "unknown service", errorOf(health.Check(ctx, &healthpb.HealthCheckRequest{Service: "other"})))
	watch := must(health.Watch(ctx, &healthpb.HealthCheckRequest{}))(t)
	require.Equal(t, healthpb.HealthCheckResponse_SERVING, must(watch.Recv())(t).Status)
}
