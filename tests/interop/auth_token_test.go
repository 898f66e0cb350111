package interop

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"bulkhead/tests/interop/harness"
)

// killDaemons is kill -9 of the member's processes of one name, in turn. etcd has none.
func killDaemons(m *harness.Member, name string) {
	for _, pid := range m.Pids() {
		if comm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); strings.TrimSpace(string(comm)) == name {
			m.KillOne(pid)
		}
	}
}

// waitUntilServing returns the first verdict on a read that is not about the connection.
func (b bare) waitUntilServing(ctx context.Context, t testing.TB) (verdict error) {
	t.Helper()
	harness.Eventually(t, "the member to serve", func(context.Context) error {
		if verdict = b.read(ctx, "alice/k"); status.Code(verdict) == codes.Unavailable {
			return verdict
		}
		return nil
	})
	return verdict
}

func TestAuthTokensHoldAcrossMembersAndRestarts(t *testing.T) {
	ctx := begin(t)
	// As a variable, so that etcd only warns.
	c := harness.New(t, harness.Config{Size: 3, Flags: []string{cheapHashes}, Env: []string{"ETCD_FRONTENDS=2"}}).Start()
	leader, follower := bareOn(c.Leader().Conn()), c.Follower()
	leader.enableAuth(ctx, t)
	root, b := leader.login(ctx, t, "root"), bareOn(follower.Conn())
	for _, m := range c.Members {
		requireStatus(t, codes.InvalidArgument, nobodyText, bareOn(m.Conn()).read(ctx, "alice/k"))
	}
	for i := range 12 { // A new token at once, at another member, by way of any front end.
		bareOn(harness.Dial(t, c.Members[i%3].ClientURL)).requireAlive(b.login(ctx, t, "alice"), t)
	}
	token := b.token(ctx, t, "alice")
	require.Regexp(t, `^[a-zA-Z]{16}\.\d+$`, token)
	b.requireAlive(metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token), t)
	secret, index, _ := strings.Cut(token, ".")
	for _, wrong := range []string{"", ".", secret, secret + ".", secret + ".1", secret + ".0" + index, "AAAAAAAAAAAAAAAA." + index, token + "."} {
		b.requireDead(withToken(ctx, wrong), t)
	}

	dead := withToken(ctx, token)
	must(leader.UserChangePassword(root, &pb.AuthUserChangePasswordRequest{Name: "alice", Password: passwordOf("alice")}))(t)
	alice := b.login(ctx, t, "alice")
	for _, daemon := range []string{"bulkhead-api", "bulkhead-apply", "bulkhead-raft"} {
		killDaemons(follower, daemon)
		b = bareOn(harness.Dial(t, follower.ClientURL))
		requireStatus(t, codes.InvalidArgument, nobodyText, b.waitUntilServing(ctx, t))
		b.requireAlive(alice, t)
		b.requireDead(dead, t)
	}

	for _, component := range []string{"api", "apply"} {
		if !subjectIsEtcd() {
			restart := exec.CommandContext(ctx, harness.CtlBinary(), "component", "restart", component, "--data-dir="+follower.DataDir)
			output, err := restart.CombinedOutput()
			require.NoError(t, err, "%s", output)
		}
		b = bareOn(harness.Dial(t, follower.ClientURL))
		b.requireAlive(alice, t)
		b.requireDead(dead, t)
	}

	must(leader.UserDelete(root, &pb.AuthUserDeleteRequest{Name: "alice"}))(t)
	must(leader.UserAdd(root, &pb.AuthUserAddRequest{Name: "alice", Password: "another alice"}))(t)
	b.requireDead(alice, t)
	must(leader.AuthDisable(root, &pb.AuthDisableRequest{}))(t)
	require.NoError(t, b.write(ctx, "k"))
	require.NoError(t, b.write(alice, "k"), "a token is ignored while auth is off")
	must(leader.AuthEnable(ctx, &pb.AuthEnableRequest{}))(t)
	b.requireDead(root, t)
}

func TestAuthTokensAndLeasesExpire(t *testing.T) {
	ctx := begin(t)
	const ttl = 4 * time.Second
	c := harness.Start(t, 3, cheapHashes, fmt.Sprint("--auth-token-ttl=", ttl.Seconds()))
	follower := c.Follower()
	b := bareOn(follower.Conn())
	b.enableAuth(ctx, t)
	busy := b.login(ctx, t, "alice")
	must(b.LeaseGrant(busy, &pb.LeaseGrantRequest{ID: 1, TTL: 3}))(t)
	must(b.Put(busy, &pb.PutRequest{Key: []byte("alice/leased"), Lease: 1}))(t)

	// Looking at a token renews it, so each look is at one that has been left alone for longer. All the
	// while another is used only for reads that the leader never sees.
	var idle []context.Context
	for range 20 {
		idle = append(idle, b.login(ctx, t, "alice"))
	}
	useFor := func(length time.Duration) {
		for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
			require.NoError(t, b.readLocally(busy, "alice/k"))
		}
	}
	for useFor(ttl + 3*time.Second); b.readLocally(idle[0], "alice/k") == nil; useFor(time.Second) {
		idle = idle[1:]
		require.NotEmpty(t, idle, "no token expired")
	}
	b.requireDead(idle[0], t)
	b.requireAlive(busy, t)
	harness.Eventually(t, "the lease to expire", func(context.Context) error {
		return expect(0, must(b.Range(busy, &pb.RangeRequest{Key: []byte("alice/leased")}))(t).Count)
	})
	killDaemons(follower, "bulkhead-apply")
	b.requireDead(idle[0], t)
}

// A member that was away must enforce the rules that it missed, exactly as the others do.
func TestAuthRulesAreRebuiltAfterRestartAndSnapshot(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3, append([]string{cheapHashes}, shortLog...)...)
	leader, behind := c.Leader(), c.Follower()
	b, local := bareOn(leader.Conn()), bareOn(behind.Conn())
	b.enableAuth(ctx, t)
	root, alice := b.login(ctx, t, "root"), b.login(ctx, t, "alice")
	require.NoError(t, local.read(local.login(ctx, t, "alice"), "alice/k"))
	behind.Kill()

	b.permit(root, t, "alice", "granted/", authpb.Permission_READWRITE)
	must(b.RoleRevokePermission(root, &pb.AuthRoleRevokePermissionRequest{Role: "alice", Key: []byte("alice/"), RangeEnd: []byte("alice0")}))(t)
	outrunLog(t, clientAs(t, leader, "root"))

	for round := range 2 { // The second start is from the installed snapshot.
		behind.Start()
		key := fmt.Sprint("granted/", round)
		require.NoError(t, b.write(alice, key))
		requireDenied(t, b.write(alice, "alice/later"))
		requireStatus(t, codes.InvalidArgument, nobodyText, local.waitUntilServing(ctx, t))
		there := local.login(ctx, t, "alice")
		require.EqualValues(t, 1, must(local.Range(there, &pb.RangeRequest{Key: []byte(key)}))(t).Count)
		requireDenied(t, local.read(there, "alice/k"))
		rootThere := local.login(ctx, t, "root")
		require.Equal(t, must(b.HashKV(root, &pb.HashKVRequest{}))(t).Hash, must(local.HashKV(rootThere, &pb.HashKVRequest{}))(t).Hash)
		behind.Kill()
	}
}
