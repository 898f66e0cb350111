package interop

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"bulkhead/tests/interop/harness"
)

// requireCanceled checks that the next response ends a watcher.
func requireCanceled(t testing.TB, stream pb.Watch_WatchClient, reason string) {
	t.Helper()
	response := must(await(t, inBackground(stream.Recv)))(t)
	require.True(t, response.Canceled, "got %v", response)
	require.Empty(t, response.Events)
	require.Contains(t, response.CancelReason, reason)
}

func (b bare) watchKey(ctx context.Context, t testing.TB, key string) pb.Watch_WatchClient {
	t.Helper()
	stream, created := b.openWatcher(ctx, t, &pb.WatchCreateRequest{Key: []byte(key)})
	require.False(t, created.Canceled, created.CancelReason)
	return stream
}

func (b bare) forbid(ctx context.Context, t testing.TB, role, prefix string) {
	t.Helper()
	must(b.RoleRevokePermission(ctx, &pb.AuthRoleRevokePermissionRequest{Role: role, Key: []byte(prefix), RangeEnd: []byte(prefix[:len(prefix)-1] + "0")}))(t)
}

func TestAuthAWatcherEndsWithItsRight(t *testing.T) {
	for _, way := range []string{"member", "proxy"} {
		t.Run(way, func(t *testing.T) {
			ctx := begin(t)
			m := harness.Single(t, cheapHashes)
			direct := bareOn(m.Conn())
			b := direct
			if way == "proxy" {
				b = grpcProxyFor(t, m).bare(t)
			}
			// The proxy opens its own watch after it has answered.
			awaitLive := func(ctx context.Context, streams ...pb.Watch_WatchClient) {
				require.NoError(t, direct.write(ctx, "shared/k"))
				for _, stream := range streams {
					require.Len(t, must(stream.Recv())(t).Events, 1)
				}
			}
			anonymous := b.watchKey(ctx, t, "shared/k")
			awaitLive(ctx, anonymous)
			direct.enableAuth(ctx, t)
			root := direct.login(ctx, t, "root")
			rootStream := b.watchKey(root, t, "shared/k")
			awaitLive(root, rootStream)
			requireCanceled(t, anonymous, nobodyText)

			for i, revoke := range []func(name string){
				func(name string) { direct.forbid(root, t, name, "shared/") },
				func(name string) { direct.permit(root, t, name, "shared/", authpb.Permission_WRITE) },
				func(name string) {
					must(direct.UserRevokeRole(root, &pb.AuthUserRevokeRoleRequest{Name: name, Role: name}))(t)
				},
				func(name string) { must(direct.RoleDelete(root, &pb.AuthRoleDeleteRequest{Role: name}))(t) },
				func(name string) { must(direct.UserDelete(root, &pb.AuthUserDeleteRequest{Name: name}))(t) },
			} {
				name := fmt.Sprint("user", i)
				direct.addUser(root, t, name)
				direct.permit(root, t, name, "shared/", authpb.Permission_READ)
				direct.permit(root, t, name, "other/", authpb.Permission_READ)
				stream := b.watchKey(direct.login(ctx, t, name), t, "shared/k")
				awaitLive(root, rootStream, stream)
				direct.forbid(root, t, name, "other/")
				awaitLive(root, rootStream, stream)
				revoke(name)
				awaitLive(root, rootStream)
				requireCanceled(t, stream, deniedText)
			}
		})
	}
}

func TestAuthAWatcherOutlivesItsTokenAndTheApplier(t *testing.T) {
	ctx := begin(t)
	m, b := singleWithAuth(ctx, t, "--auth-token=jwt,sign-method=HS256,ttl=3s,priv-key="+newJWTKeys(t, "HS256").privateFile)
	root := clientAs(t, m, "root")
	var stream pb.Watch_WatchClient
	var alice context.Context
	harness.Eventually(t, "a watch before the token runs out", func(context.Context) error {
		alice = b.login(ctx, t, "alice")
		opened, created := b.openWatcher(alice, t, &pb.WatchCreateRequest{Key: []byte("alice/k")})
		stream = opened
		return expect("", created.CancelReason)
	})
	harness.Eventually(t, "the token to run out", func(context.Context) error { return expect(true, b.read(alice, "alice/k") != nil) })
	m.KillOne(pidOfProgram(t, m, "bulkhead-apply"))
	revision := putEventually(t, root, "alice/k", "v")
	must(root.RoleAdd(ctx, "unrelated"))(t)
	eventRevisions(t, stream, revision)

	// The front end learns of the revocation only from the applier's successor.
	m.KillOne(pidOfProgram(t, m, "bulkhead-apply"))
	get(t, root, "alice/k")
	must(root.UserRevokeRole(ctx, "alice", "alice"))(t)
	put(t, root, "alice/k", "secret")
	requireCanceled(t, stream, deniedText)
}

func TestAuthAWatcherThatIsBehindGetsNothingLater(t *testing.T) {
	ctx := begin(t)
	m, direct := singleWithAuth(ctx, t)
	root := clientAs(t, m, "root")
	slow := bareOn(harness.Dial(t, m.ClientURL, grpc.WithStaticStreamWindowSize(64<<10)))
	stream := slow.watchKey(direct.login(ctx, t, "alice"), t, "alice/k")
	for range 24 {
		put(t, root, "alice/k", strings.Repeat("x", 512<<10))
	}
	must(root.UserDelete(ctx, "alice"))(t)
	later := put(t, root, "alice/k", "secret")
	for response := must(stream.Recv())(t); !response.Canceled; response = must(stream.Recv())(t) {
		require.Less(t, response.Events[len(response.Events)-1].Kv.ModRevision, later)
	}
}

func TestAuthAWatcherEndsAcrossASnapshot(t *testing.T) {
	ctx := begin(t)
	flags := []string{cheapHashes, "--snapshot-count=10", "--snapshot-catchup-entries=1"}
	c := harness.New(t, harness.Config{Size: 3, Partitionable: true, Flags: flags}).Start()
	leader, m := c.Leader(), c.Follower()
	direct, b := bareOn(leader.Conn()), bareOn(m.Conn())
	direct.enableAuth(ctx, t)
	root := direct.login(ctx, t, "root")
	makeBob := func() {
		must(direct.UserAdd(root, &pb.AuthUserAddRequest{Name: "bob", Password: passwordOf("bob")}))(t)
		must(direct.UserGrantRole(root, &pb.AuthUserGrantRoleRequest{User: "bob", Role: "alice"}))(t)
	}
	makeBob()
	alice, bob := b.watchKey(b.login(ctx, t, "alice"), t, "alice/k"), b.watchKey(b.login(ctx, t, "bob"), t, "alice/k")
	rootStream := b.watchKey(root, t, "alice/k")

	harness.Eventually(t, "a snapshot", func(context.Context) error {
		c.Isolate(m)
		direct.UserRevokeRole(root, &pb.AuthUserRevokeRoleRequest{Name: "alice", Role: "alice"}) // Fails the second time.
		must(direct.UserDelete(root, &pb.AuthUserDeleteRequest{Name: "bob"}))(t)
		makeBob()
		for end := time.Now().Add(4 * time.Second); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
			require.NoError(t, direct.write(root, "alice/k"))
		}
		c.Heal()
		harness.Eventually(t, "the member to catch up", func(context.Context) error { return b.read(root, "k") })
		return expect(true, strings.Contains(m.Log(), "installed a snapshot"))
	})
	require.NotEmpty(t, must(rootStream.Recv())(t).Events)
	requireCanceled(t, alice, deniedText)
	if response, err := bob.Recv(); !response.GetCanceled() {
		require.Equal(t, codes.Unavailable, status.Code(err), "the first bob got %v", response)
	}
}

func TestAuthACertificateKeepsItsWatcherWhenAuthIsEnabled(t *testing.T) {
	ctx := begin(t)
	ca := harness.NewCA(t, harness.Cert{CN: "ca"})
	m := harness.New(t, harness.Config{Size: 1, CA: ca, Flags: []string{cheapHashes}}).Start().Members[0]
	root := bareOn(m.Conn())
	harness.UseTLS(t, m.ClientURL, ca.ClientConfig(ca.Issue(harness.Cert{CN: "alice"})))
	alice := bareOn(harness.Dial(t, m.ClientURL))
	own, foreign := alice.watchKey(ctx, t, "alice/k"), alice.watchKey(ctx, t, "secret")
	root.enableAuth(ctx, t)
	require.NoError(t, root.write(ctx, "alice/k"))
	require.NoError(t, root.write(ctx, "secret"))
	require.Len(t, must(own.Recv())(t).Events, 1)
	requireCanceled(t, foreign, deniedText)
}

func TestAuthObserversAndWaitersEndWithTheirRight(t *testing.T) {
	ctx := begin(t)
	m, b := singleWithAuth(ctx, t)
	root, alice, client := b.login(ctx, t, "root"), b.login(ctx, t, "alice"), clientAs(t, m, "root")
	elections, name := v3electionpb.NewElectionClient(m.Conn()), []byte("alice/office")
	leader := must(elections.Campaign(root, &v3electionpb.CampaignRequest{Name: name, Value: []byte("first")}))(t).Leader
	observer := must(elections.Observe(alice, &v3electionpb.LeaderRequest{Name: name}))(t)
	must(observer.Recv())(t)
	lease := must(b.LeaseGrant(alice, &pb.LeaseGrantRequest{TTL: longTTL}))(t).ID
	waiter := inBackground(func() (*v3lockpb.LockResponse, error) {
		return v3lockpb.NewLockClient(m.Conn()).Lock(alice, &v3lockpb.LockRequest{Name: name, Lease: lease})
	})
	awaitMetrics(t, m.ClientURL, memberWatchers+" == 2")

	b.forbid(root, t, "alice", "alice/")
	must(elections.Proclaim(root, &v3electionpb.ProclaimRequest{Leader: leader, Value: []byte("secret")}))(t)
	require.ErrorContains(t, errorOf(observer.Recv()), deniedText)
	require.ErrorContains(t, errorOf(await(t, waiter)), deniedText)
	waitForCount(t, client, "alice/office/", 1)
}

// A front end that has just approved a caller need not ask the applier again. The changes come on other connections,
// some of which reach other front ends.
func TestAuthAFreshApprovalOutlivesNoChange(t *testing.T) {
	ctx := begin(t)
	m, b := singleWithAuth(ctx, t, "--frontends=3")
	root := b.login(ctx, t, "root")
	for i := range 30 {
		other, name := bareOn(harness.Dial(t, m.ClientURL)), fmt.Sprint("user", i)
		other.addUser(root, t, name)
		other.permit(root, t, name, "shared/", authpb.Permission_READ)
		user, cancel := context.WithCancel(other.login(ctx, t, name))
		create := func() *pb.WatchResponse {
			_, created := b.openWatcher(user, t, &pb.WatchCreateRequest{Key: []byte("shared/k")})
			return created
		}
		for range 3 {
			written := must(other.Put(root, &pb.PutRequest{Key: []byte("shared/k")}))(t)
			created := create()
			require.Empty(t, created.CancelReason)
			require.Equal(t, written.Header.Revision, created.Header.Revision)
		}
		if i%2 == 0 {
			other.forbid(root, t, name, "shared/")
			require.Contains(t, create().CancelReason, deniedText)
		} else {
			must(other.UserChangePassword(root, &pb.AuthUserChangePasswordRequest{Name: name, Password: "new"}))(t)
			require.Contains(t, create().CancelReason, "invalid auth token")
		}
		cancel()
	}
}
