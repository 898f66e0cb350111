package interop

import (
	"context"
	"crypto/sha1"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"bulkhead/tests/interop/harness"
)

const (
	strangerID   = 0xabc
	notFoundText = "etcdserver: member not found"
	learnerText  = "etcdserver: rpc not supported for learner"
)

func listMembers(t testing.TB, m *harness.Member) (members []*pb.Member) {
	t.Helper()
	harness.Eventually(t, "the member list", func(ctx context.Context) error {
		list, err := pb.NewClusterClient(m.Conn()).MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
		members = list.GetMembers()
		return err
	})
	return members
}

func listed(t testing.TB, m *harness.Member, id uint64) *pb.Member {
	t.Helper()
	members := listMembers(t, m)
	i := slices.IndexFunc(members, func(member *pb.Member) bool { return member.ID == id })
	require.GreaterOrEqual(t, i, 0, "%x is not in %v", id, members)
	return members[i]
}

// onceSettled repeats a change while the strict check finds the members too newly connected, and returns its error.
func onceSettled(t testing.TB, change func(ctx context.Context) error) (err error) {
	t.Helper()
	harness.Eventually(t, "the members to count as connected", func(ctx context.Context) error {
		if err = change(ctx); status.Convert(err).Message() == "etcdserver: unhealthy cluster" {
			return err
		}
		return nil
	})
	return err
}

func promote(t testing.TB, through *harness.Member, id uint64) {
	t.Helper()
	harness.Eventually(t, "the promotion", func(ctx context.Context) error {
		_, err := through.Client().MemberPromote(ctx, id)
		if err == rpctypes.ErrMemberNotLearner {
			return nil // An attempt that timed out went through.
		}
		return err
	})
}

func idOf(data []byte) uint64 {
	sum := sha1.Sum(data)
	return binary.BigEndian.Uint64(sum[:])
}

func TestMemberListAndIDs(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3)
	byID := map[uint64]*harness.Member{}
	var ids []uint64
	for _, m := range c.Members {
		ids = append(ids, idOf([]byte(m.PeerURL+harness.Token)))
		byID[ids[len(ids)-1]] = m
	}
	slices.Sort(ids)
	clusterID := idOf(must(binary.Append(nil, binary.BigEndian, ids))(t))
	for id, asked := range byID {
		header := asked.Status().Header
		require.Equal(t, id, header.MemberId)
		require.Equal(t, clusterID, header.ClusterId)
		members := listMembers(t, asked)
		require.Len(t, members, len(ids))
		for i, id := range ids {
			m := byID[id]
			requireProto(t, &pb.Member{ID: id, Name: m.Name, PeerURLs: []string{m.PeerURL}, ClientURLs: []string{m.ClientURL}}, members[i])
		}
	}
}

func TestMemberChangesRefused(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	m := c.Follower()
	api, taken := pb.NewClusterClient(m.Conn()), []string{c.Leader().PeerURL}
	for _, urls := range [][]string{nil, {harness.Address(t)}, {harness.URL(t) + "/path"}} {
		requireStatus(t, codes.InvalidArgument, "etcdserver: given member URLs are invalid", errorOf(api.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: urls})))
	}
	requireStatus(t, codes.FailedPrecondition, "etcdserver: Peer URLs already exists", onceSettled(t, func(ctx context.Context) error {
		return errorOf(api.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: taken}))
	}))
	requireStatus(t, codes.FailedPrecondition, "etcdserver: Peer URLs already exists",
		errorOf(api.MemberUpdate(ctx, &pb.MemberUpdateRequest{ID: m.ID(), PeerURLs: taken})))
	requireStatus(t, codes.NotFound, notFoundText, errorOf(api.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: strangerID})))
	requireStatus(t, codes.NotFound, notFoundText, errorOf(api.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: strangerID})))
	requireStatus(t, codes.NotFound, notFoundText,
		errorOf(api.MemberUpdate(ctx, &pb.MemberUpdateRequest{ID: strangerID, PeerURLs: []string{harness.URL(t)}})))
	requireStatus(t, codes.FailedPrecondition, "etcdserver: can only promote a learner member",
		errorOf(api.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: m.ID()})))
	require.Len(t, listMembers(t, m), 3)
}

func TestMemberGrowFromOneToFive(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, shortLog...)
	first := c.Members[0]
	load := harness.StartLoad(t, first.Client())
	for size := 2; size <= 5; size++ {
		load.Advance(50)
		learner := size%2 == 1
		m := c.Grow(learner)
		if learner {
			promote(t, first, m.ID())
		}
		require.Len(t, listMembers(t, first), size)
	}
	load.Stop()

	// The newcomers must be voters for a quorum to remain.
	first.Kill()
	c.Members[1].Kill()
	putEventually(t, c.Leader().Client(), "k", "v")
	load.Verify(c)
}

func TestMemberReplaceAFailedOne(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, shortLog...)
	load := harness.StartLoad(t, c.Client())
	load.Advance(50)
	failed := c.Leader()
	id := failed.ID()
	failed.Kill()
	load.Advance(50)
	c.Remove(failed, id)
	replacement := c.Grow(false)
	require.Equal(t, replacement.Name, listed(t, replacement, replacement.ID()).Name)
	require.Len(t, listMembers(t, replacement), 3)

	c.Members[0].Kill()
	load.Advance(50)
	load.Verify(c)
}

func TestMemberRemovedStaysOut(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 5)
	load := harness.StartLoad(t, c.Client())
	load.Advance(20)
	leader := c.Leader()
	leaderID := leader.ID()
	c.Remove(leader, leaderID)
	leader.Wait()

	absent := c.Follower()
	absentID := absent.ID()
	absent.Kill()
	c.Remove(absent, absentID)
	load.Advance(20)
	term := c.Leader().Status().RaftTerm
	for _, m := range []*harness.Member{leader, absent} {
		m.Launch()
		m.Wait()
	}
	require.Equal(t, term, c.Leader().Status().RaftTerm, "a removed member disturbed the cluster")
	require.Len(t, listMembers(t, c.Leader()), 3)
	require.Equal(t, rpctypes.ErrMemberNotFound, errorOf(c.Leader().Client().MemberRemove(ctx, absentID)))
	load.Verify(c)
}

func TestMemberLearner(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 1, shortLog...)
	voter := c.Members[0]
	api := pb.NewClusterClient(voter.Conn())
	learner, id := c.Announce(true)
	requireProto(t, &pb.Member{ID: id, PeerURLs: []string{learner.PeerURL}, IsLearner: true}, listed(t, voter, id))
	put(t, voter.Client(), "k", "a learner is not needed for a quorum")
	requireStatus(t, codes.FailedPrecondition, "etcdserver: can only promote a learner member which is in sync with leader",
		errorOf(api.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: id})))

	learner.Start()
	require.True(t, learner.Status().IsLearner)
	require.Equal(t, "a learner is not needed for a quorum", valueOf(t, learner.Client(), "k", clientv3.WithSerializable()))
	kv := pb.NewKVClient(learner.Conn())
	for _, err := range []error{
		errorOf(kv.Range(ctx, &pb.RangeRequest{Key: []byte("k")})),
		errorOf(kv.Put(ctx, &pb.PutRequest{Key: []byte("k")})),
		errorOf(kv.Txn(ctx, &pb.TxnRequest{})),
		errorOf(pb.NewClusterClient(learner.Conn()).MemberList(ctx, &pb.MemberListRequest{})),
		errorOf(openWatch(ctx, t, learner).Recv()),
	} {
		requireStatus(t, codes.FailedPrecondition, learnerText, err)
	}
	require.Equal(t, 503, httpGet(t, learner.ClientURL+"/readyz/non_learner").status)
	require.Equal(t, 200, httpGet(t, learner.ClientURL+"/livez").status)
	require.Equal(t, rpctypes.ErrBadLeaderTransferee, errorOf(voter.Client().MoveLeader(ctx, id)))
	second := &pb.MemberAddRequest{PeerURLs: []string{harness.URL(t)}, IsLearner: true}
	requireStatus(t, codes.FailedPrecondition, "etcdserver: too many learner members in cluster",
		onceSettled(t, func(ctx context.Context) error { return errorOf(api.MemberAdd(ctx, second)) }))

	promote(t, voter, id)
	outrunLog(t, voter.Client())
	c.Kill()
	c.Start()
	require.False(t, learner.Status().IsLearner, "a promotion outlives the log")
	require.False(t, listed(t, voter, id).IsLearner)
	putEventually(t, learner.Client(), "k", "through the new voter")
}

func TestMemberMaxLearners(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 1, "--max-learners=2")
	client := c.Members[0].Client()
	c.Announce(true)
	_, id := c.Announce(true)
	third := []string{harness.URL(t)}
	require.Equal(t, rpctypes.ErrTooManyLearners, errorOf(client.MemberAddAsLearner(ctx, third)))
	require.Len(t, must(client.MemberRemove(ctx, id))(t).Members, 2)
	require.Len(t, must(client.MemberAddAsLearner(ctx, third))(t).Members, 3)
}

func TestMemberStrictReconfigCheck(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	leader := c.Leader()
	api, others := pb.NewClusterClient(leader.Conn()), c.Others(leader)
	down, upID := others[0], others[1].ID()
	add := func() error {
		return errorOf(api.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: []string{harness.URL(t)}}))
	}
	down.Kill()
	requireStatus(t, codes.Unavailable, "etcdserver: unhealthy cluster", add())
	requireStatus(t, codes.Unavailable, "etcdserver: unhealthy cluster", errorOf(api.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: upID})))

	// Three started voters are a quorum of four and of five, but not of six.
	down.Start()
	c.Announce(false)
	c.Announce(false)
	requireStatus(t, codes.Unknown, "etcdserver: re-configuration failed due to not enough started members", add())
	require.Len(t, listMembers(t, leader), 5)
}

func TestMemberStrictReconfigCheckOff(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3, "--strict-reconfig-check=false")
	leader := c.Leader()
	c.Others(leader)[0].Kill()
	require.Len(t, must(leader.Client().MemberAdd(ctx, []string{harness.URL(t)}))(t).Members, 4)
}

func TestMemberUpdateMovesAPeer(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	leader := c.Leader()
	moved, other := c.Others(leader)[0], c.Others(leader)[1]
	id, url := moved.ID(), harness.URL(t)
	moved.Stop()
	must(leader.Client().MemberUpdate(ctx, id, []string{url}))(t)
	require.Equal(t, []string{url}, listed(t, other, id).PeerURLs)

	moved.Flags = append(moved.Flags, "--listen-peer-urls="+url)
	moved.Start()
	other.Kill()
	putEventually(t, moved.Client(), "k", "needs the moved member")
	require.Equal(t, []string{url}, listed(t, moved, id).PeerURLs)
}

func TestMemberOfAnotherClusterIsRefused(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	foreign := c.Follower()
	id := foreign.ID()
	foreign.Kill()
	foreign.Wipe()
	c.Forget(foreign)

	// The same address and member id, but another first membership and so another cluster id.
	foreign.Flags = []string{fmt.Sprintf("--initial-cluster=%s=%s", foreign.Name, foreign.PeerURL)}
	foreign.Start()
	require.Equal(t, id, foreign.ID())
	put(t, foreign.Client(), "theirs", "v")
	before := foreign.Status()
	require.NotEqual(t, before.Header.ClusterId, c.Leader().Status().Header.ClusterId)

	// A leader with a higher term would depose it, if it listened.
	for c.Leader().Status().RaftTerm <= before.RaftTerm {
		must(c.Leader().Client().MoveLeader(ctx, c.Follower().ID()))(t)
	}
	load := harness.StartLoad(t, c.Client())
	load.Advance(600)
	load.Verify(c)
	require.Equal(t, before.RaftTerm, foreign.Status().RaftTerm)
	require.Equal(t, []string{"theirs"}, keysOf(get(t, foreign.Client(), "", clientv3.WithPrefix()).Kvs))

	leader := c.Leader()
	c.Follower().Kill()
	harness.Eventually(t, "the leader to miss its quorum", func(context.Context) error { return expect(0, leader.Status().Leader) })
}

func TestMemberMustBeAddedBeforeJoining(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1)
	first, uninvited := c.Members[0], c.NewMember()
	uninvited.Flags = []string{
		"--initial-cluster-state=existing",
		fmt.Sprintf("--initial-cluster=%s=%s,%s=%s", first.Name, first.PeerURL, uninvited.Name, uninvited.PeerURL),
	}
	uninvited.Launch()
	require.Equal(t, 1, uninvited.Wait().ExitCode())
	require.Len(t, listMembers(t, first), 1)
}

func TestMemberForceNewCluster(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3)
	survivor := c.Follower()
	id := survivor.ID()
	load := harness.StartLoad(t, c.Client())
	load.Advance(50)
	load.Verify(c)
	// etcd keeps only what this member's disk records as committed, which trails by an entry.
	put(t, survivor.Client(), "k", "v")
	for _, m := range c.Others(survivor) {
		m.Kill()
		c.Forget(m)
	}
	survivor.Stop()

	survivor.Flags = []string{"--force-new-cluster=true"}
	c.Start()
	require.Len(t, listMembers(t, survivor), 1)
	require.Equal(t, id, survivor.ID())
	put(t, survivor.Client(), "k", "alone")

	survivor.Stop()
	survivor.Flags = nil
	c.Start()
	require.Equal(t, "alone", valueOf(t, c.Grow(false).Client(), "k"))
	load.Verify(c)
}
