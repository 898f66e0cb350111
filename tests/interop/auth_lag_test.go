package interop

import (
	"context"
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"bulkhead/tests/interop/harness"
)

func TestAuthALaggingMemberLetsNoStrangerIn(t *testing.T) {
	ctx := begin(t)
	flags := []string{cheapHashes, "--strict-reconfig-check=false"}
	c := harness.New(t, harness.Config{Size: 3, Partitionable: true, Flags: flags}).Start()
	leader, laggard := c.Leader(), c.Follower()
	direct, b, cluster := bareOn(leader.Conn()), bareOn(laggard.Conn()), pb.NewClusterClient(laggard.Conn())
	lease := grant(ctx, t, laggard, longTTL)
	early, _ := b.openWatcher(ctx, t, &pb.WatchCreateRequest{Key: []byte("secret")})
	// From here on it gets heartbeats but no entries.
	c.Partition(harness.Narrow, func(_, to *harness.Member) bool { return to == laggard })
	put(t, leader.Client(), "large", strings.Repeat("x", 32<<10))
	direct.enableAuth(ctx, t)
	root := direct.login(ctx, t, "root")
	require.NoError(t, direct.write(root, "secret"))

	calls := map[string]func() error{
		"MemberAdd": func() error {
			return errorOf(cluster.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: []string{"http://" + harness.Address(t)}, IsLearner: true}))
		},
		"MemberList":  func() error { return errorOf(cluster.MemberList(ctx, &pb.MemberListRequest{Linearizable: true})) },
		"LeaseGrant":  func() error { return errorOf(b.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: longTTL})) },
		"LeaseRevoke": func() error { return errorOf(b.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: lease})) },
		"LeaseLeases": func() error { return errorOf(b.LeaseLeases(ctx, &pb.LeaseLeasesRequest{})) },
		"Alarm":       func() error { return errorOf(b.Alarm(ctx, &pb.AlarmRequest{})) },
		"Defragment":  func() error { return errorOf(b.Defragment(ctx, &pb.DefragmentRequest{})) },
		"HashKV":      func() error { return errorOf(b.HashKV(ctx, &pb.HashKVRequest{})) },
		"Snapshot":    func() error { return errorOf(must(b.Snapshot(ctx, &pb.SnapshotRequest{}))(t).Recv()) },
		"Watch": func() error {
			stream := must(b.Watch(ctx))(t)
			create := &pb.WatchCreateRequest{Key: []byte("secret"), StartRevision: 1}
			stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}})
			response, err := stream.Recv()
			if response.GetCanceled() {
				return status.Error(codes.InvalidArgument, response.CancelReason)
			}
			return err
		},
	}
	outcomes := map[string]<-chan result[bool]{}
	for name, call := range calls {
		outcomes[name] = inBackground(func() (bool, error) { return true, call() })
	}
	for name, outcome := range outcomes {
		if err := errorOf(await(t, outcome)); status.Code(err) != codes.Unavailable {
			t.Errorf("%s got %v from a member that cannot know who may call", name, err)
		}
	}
	require.NotZero(t, laggard.Status().Leader, "Status still answers")

	c.Heal()
	requireCanceled(t, early, nobodyText)
	for name, call := range calls {
		require.ErrorContains(t, call(), nobodyText, name)
	}
	require.Len(t, must(pb.NewClusterClient(leader.Conn()).MemberList(root, &pb.MemberListRequest{}))(t).Members, 3)
	leases := must(b.LeaseLeases(root, &pb.LeaseLeasesRequest{}))(t).Leases
	require.Len(t, leases, 1)
	require.Equal(t, lease, leases[0].ID)
}

func TestAuthAMemberWithoutALeaderGoesByWhatItLastKnew(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3, cheapHashes)
	m := c.Leader()
	b := bareOn(m.Conn())
	b.enableAuth(ctx, t)
	root := b.login(ctx, t, "root")
	for _, other := range c.Others(m) {
		other.Kill()
	}
	// These begin while it still believes that it leads.
	stream := must(b.Snapshot(root, &pb.SnapshotRequest{}))(t)
	for _, err := stream.Recv(); err != io.EOF; _, err = stream.Recv() {
		require.NoError(t, err)
	}
	must(b.HashKV(root, &pb.HashKVRequest{}))(t)
	must(b.Status(root, &pb.StatusRequest{}))(t)
	_, created := b.openWatcher(root, t, &pb.WatchCreateRequest{Key: []byte("k")})
	require.False(t, created.Canceled)
	requireStatus(t, codes.InvalidArgument, nobodyText, errorOf(must(b.Snapshot(ctx, &pb.SnapshotRequest{}))(t).Recv()))
}

// killTogether is kill -9 of some of a member's daemons, none of which is restarted before all are dead.
func killTogether(t testing.TB, m *harness.Member, programs ...string) {
	m.ExpectExit()
	var pids []int
	for _, program := range programs {
		pids = append(pids, pidOfProgram(t, m, program))
	}
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		for _, pid := range pids {
			require.NoError(t, syscall.Kill(pid, signal))
		}
	}
}

func TestAuthOutlivesAnyDaemonsWithoutAQuorum(t *testing.T) {
	for _, programs := range [][]string{
		{"bulkhead-raft", "bulkhead-apply"},
		{"bulkhead-raft", "bulkhead-apply", "bulkhead-api", "bulkhead-wal"},
	} {
		t.Run(strings.Join(programs, "+"), func(t *testing.T) {
			ctx := begin(t)
			c := harness.Start(t, 3, cheapHashes)
			m := c.Leader()
			others, b := c.Others(m), bareOn(m.Conn())
			// With one follower, no entry commits before it is in this member's log.
			others[0].Kill()
			require.NoError(t, b.write(ctx, "secret"))
			b.enableAuth(ctx, t)
			others[1].Kill()
			killTogether(t, m, programs...)
			harness.Eventually(t, "an answer", func(ctx context.Context) error {
				err := b.readLocally(ctx, "secret")
				require.Error(t, err, "a stranger was let in")
				return expect(nobodyText, status.Convert(err).Message())
			})
		})
	}
}

func TestAuthOutlivesTheWholeMemberWithoutAQuorum(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3, cheapHashes)
	m := c.Leader()
	b := bareOn(m.Conn())
	require.NoError(t, b.write(ctx, "secret"))
	b.enableAuth(ctx, t)
	c.Kill()
	m.Launch()
	m.WaitForLog("started Raft")
	killTogether(t, m, "bulkhead-api")
	brief, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	require.Error(t, bareOn(harness.Dial(t, m.ClientURL)).readLocally(brief, "secret"))
	for _, other := range c.Members {
		if other != m {
			other.Launch()
		}
	}
	harness.Eventually(t, "an answer", func(ctx context.Context) error {
		err := b.readLocally(ctx, "secret")
		require.Error(t, err, "a stranger was let in")
		return expect(nobodyText, status.Convert(err).Message())
	})
}
