package interop

import (
	"context"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"golang.org/x/crypto/bcrypt"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"bulkhead/tests/interop/harness"
)

func TestAuthWithEtcdctl(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t, cheapHashes)
	for _, step := range [][2]string{
		{"auth status", "Authentication Status: false\nAuthRevision: 1"},
		{"auth enable", "Error: etcdserver: root user does not exist"},
		{"user add root:r", "User root created"},
		{"user add alice --new-user-password=a", "User alice created"},
		{"user add robot --no-password", "User robot created"},
		{"role add app", "Role app created"},
		{"role grant-permission app readwrite app/ --prefix", "Role app updated"},
		{"role grant-permission app read shared", "Role app updated"},
		{"user grant-role alice app", "Role app is granted to user alice"},
		{"auth enable", "Authentication Enabled"},
		{"get app/k", "Error: " + nobodyText},
		{"--user=alice:wrong get app/k", "Error: " + loginFailedText},
		{"--user=alice:a put app/k v", "OK"},
		{"--user=alice:a put shared v", "Error: " + deniedText},
		{"--user=alice:a lock app/lock echo held", "held"},
		{"--user=alice:a endpoint health", "is healthy"},
		{"--user=alice:a user get alice", "User: alice\nRoles: app"},
		{"--user=alice:a role get app", "KV Read:\n\t[app/, app0) (prefix app/)\n\tshared\nKV Write:\n\t[app/, app0) (prefix app/)"},
		{"--user=alice:a user list", "Error: " + deniedText},
		{"--user=root:r user list", "alice\nrobot\nroot"},
		{"--user=root:r role list", "app\nroot"},
		{"--user=root:r user passwd alice --interactive=false", "Password updated"},
		{"--user=alice:typed get app/k", "app/k\nv"},
		{"--user=root:r role revoke-permission app app/ --prefix", "Permission of range [app/, app0) is revoked from role app"},
		{"--user=alice:typed get app/k", "Error: " + deniedText},
		{"--user=root:r user revoke-role alice app", "Role app is revoked from user alice"},
		{"--user=root:r role delete app", "Role app deleted"},
		{"--user=root:r user delete root", "Error: etcdserver: invalid auth management"},
		{"--user=root:r user delete alice", "User alice deleted"},
		{"--user=root:r auth disable", "Authentication Disabled"},
		{"get app/k", "app/k\nv"},
		{"auth status", "Authentication Status: false\nAuthRevision: 16"},
	} {
		flags := []string{"--endpoints=" + m.ClientURL, "--dial-timeout=30s", "--command-timeout=30s"}
		cmd := exec.CommandContext(ctx, harness.EtcdTool("etcdctl"), append(flags, strings.Fields(step[0])...)...)
		cmd.Env, cmd.Stdin = harness.Environ(), strings.NewReader("typed\n")
		output, err := cmd.CombinedOutput()
		require.Contains(t, string(output), step[1], step[0])
		require.Equal(t, strings.HasPrefix(step[1], "Error"), err != nil, "%s: %s", step[0], output)
	}
	require.Contains(t, httpGet(t, m.ClientURL+"/metrics").body, "\netcd_debugging_auth_revision 16\n")
}

func TestAuthChecksEveryPartOfATransaction(t *testing.T) {
	ctx := begin(t)
	_, b := singleWithAuth(ctx, t)
	root, alice := b.login(ctx, t, "root"), b.login(ctx, t, "alice")
	b.permit(root, t, "alice", "inbox/", authpb.Permission_WRITE)
	b.permit(root, t, "alice", "news/", authpb.Permission_READ)
	const theirs, hers = 1, 2
	must(b.LeaseGrant(root, &pb.LeaseGrantRequest{ID: theirs, TTL: longTTL}))(t)
	must(b.LeaseGrant(alice, &pb.LeaseGrantRequest{ID: hers, TTL: longTTL}))(t)
	must(b.Put(root, &pb.PutRequest{Key: []byte("news/k"), Lease: theirs}))(t)

	putOp := func(r *pb.PutRequest) *pb.RequestOp {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: r}}
	}
	deleteOp := func(r *pb.DeleteRangeRequest) *pb.RequestOp {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: r}}
	}
	rangeOp := func(key, end string) *pb.RequestOp {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte(key), RangeEnd: []byte(end)}}}
	}
	txnOp := func(r *pb.TxnRequest) *pb.RequestOp {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: r}}
	}
	everywhere := func(op *pb.RequestOp, check func(error)) {
		for depth := range 4 {
			check(errorOf(b.Txn(alice, &pb.TxnRequest{Success: []*pb.RequestOp{op}})))
			check(errorOf(b.Txn(alice, &pb.TxnRequest{Failure: []*pb.RequestOp{op}})))
			if depth%2 == 0 {
				op = txnOp(&pb.TxnRequest{Failure: []*pb.RequestOp{op}})
			} else {
				op = txnOp(&pb.TxnRequest{Success: []*pb.RequestOp{op}})
			}
		}
	}
	before := must(b.Status(alice, &pb.StatusRequest{}))(t).Header.Revision
	for _, op := range []*pb.RequestOp{
		rangeOp("inbox/k", ""), rangeOp("alice/", "alice1"), rangeOp("alice/", "\x00"),
		putOp(&pb.PutRequest{Key: []byte("news/k")}),
		putOp(&pb.PutRequest{Key: []byte("inbox/k"), PrevKv: true}),
		putOp(&pb.PutRequest{Key: []byte("alice/k"), Lease: theirs}),
		deleteOp(&pb.DeleteRangeRequest{Key: []byte("news/k")}),
		deleteOp(&pb.DeleteRangeRequest{Key: []byte("inbox/k"), PrevKv: true}),
		txnOp(&pb.TxnRequest{Compare: []*pb.Compare{{Key: []byte("inbox/k")}}}),
		txnOp(&pb.TxnRequest{Compare: []*pb.Compare{{Key: []byte("alice/"), RangeEnd: []byte("z")}}}),
	} {
		everywhere(op, func(err error) { requireDenied(t, err) })
	}
	require.Equal(t, before, must(b.Status(alice, &pb.StatusRequest{}))(t).Header.Revision)
	for _, op := range []*pb.RequestOp{
		rangeOp("news/", "news0"),
		putOp(&pb.PutRequest{Key: []byte("inbox/k"), Lease: hers}),
		deleteOp(&pb.DeleteRangeRequest{Key: []byte("alice/"), RangeEnd: []byte("alice0"), PrevKv: true}),
	} {
		everywhere(op, func(err error) { require.NoError(t, err) })
	}
}

func TestAuthWatchesAreCheckedOneByOne(t *testing.T) {
	ctx := begin(t)
	_, b := singleWithAuth(ctx, t)
	root := b.login(ctx, t, "root")
	for _, key := range []string{"alice", "alice/old", "alice0"} {
		require.NoError(t, b.write(root, key))
	}
	stream := must(b.Watch(b.login(ctx, t, "alice")))(t)
	create := func(key, end string) {
		request := &pb.WatchCreateRequest{Key: []byte(key), RangeEnd: []byte(end), StartRevision: 1, PrevKv: true}
		require.NoError(t, stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: request}}))
	}
	forbidden := [][2]string{{"", "\x00"}, {"", ""}, {"alice/", "\x00"}, {"alice", "alice0"}, {"alice/", "alice0\x00"}}
	for _, keys := range forbidden {
		create(keys[0], keys[1])
	}
	create("alice/", "alice0")
	for range forbidden {
		require.Equal(t, "rpc error: code = PermissionDenied desc = "+deniedText, must(stream.Recv())(t).CancelReason)
	}
	require.False(t, must(stream.Recv())(t).Canceled)
	history := must(stream.Recv())(t).Events
	require.Len(t, history, 1)
	require.Equal(t, "alice/old", string(history[0].Kv.Key))

	// The stream's token is looked at again for each watcher.
	must(b.UserChangePassword(root, &pb.AuthUserChangePasswordRequest{Name: "alice", Password: "new"}))(t)
	create("alice/", "alice0")
	require.Equal(t, "rpc error: code = Unauthenticated desc = "+invalidTokenText, must(stream.Recv())(t).CancelReason)
}

func TestAuthLockWaitsAndLeavesInTheCallersName(t *testing.T) {
	ctx := begin(t)
	m, b := singleWithAuth(ctx, t)
	alice, locks := b.login(ctx, t, "alice"), v3lockpb.NewLockClient(m.Conn())
	lock := func(ctx context.Context, lease int64) <-chan result[*v3lockpb.LockResponse] {
		must(b.LeaseGrant(alice, &pb.LeaseGrantRequest{ID: lease, TTL: longTTL}))(t)
		return inBackground(func() (*v3lockpb.LockResponse, error) {
			return locks.Lock(ctx, &v3lockpb.LockRequest{Name: []byte("alice/lock"), Lease: lease})
		})
	}
	waitForQueue := func(length int64) {
		harness.Eventually(t, "the lock's queue", func(context.Context) error {
			return expect(length, must(b.Range(alice, &pb.RangeRequest{Key: []byte("alice/"), RangeEnd: []byte("alice0")}))(t).Count)
		})
	}
	held := must(await(t, lock(alice, 1)))(t)
	waiter := lock(alice, 2)
	waitForQueue(2)
	if !subjectIsEtcd() { // etcd leaves a cancelled waiter's key to its lease.
		impatient, cancel := context.WithCancel(alice)
		lock(impatient, 3)
		waitForQueue(3)
		cancel()
		waitForQueue(2)
	}
	must(locks.Unlock(alice, &v3lockpb.UnlockRequest{Key: held.Key}))(t)
	require.Equal(t, "alice/lock/2", string(must(await(t, waiter))(t).Key))
}

func TestAuthPasswords(t *testing.T) {
	ctx := begin(t)
	m, b := singleWithAuth(ctx, t, "--log-level=debug")
	rootToken := b.token(ctx, t, "root")
	root := withToken(ctx, rootToken)
	change := func(password, hash string) error {
		encoded := base64.StdEncoding.EncodeToString([]byte(hash))
		return errorOf(b.UserChangePassword(root, &pb.AuthUserChangePasswordRequest{Name: "alice", Password: password, HashedPassword: encoded}))
	}
	try := func(password string) error {
		return errorOf(b.Authenticate(ctx, &pb.AuthenticateRequest{Name: "alice", Password: password}))
	}
	refused := func(password string) {
		t.Helper()
		requireStatus(t, codes.InvalidArgument, loginFailedText, try(password))
	}
	longest := strings.Repeat("é", 36)
	for _, password := range []string{"hashed by Go", longest} {
		require.NoError(t, change("", string(must(bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost))(t))))
		require.NoError(t, try(password))
		refused(strings.ToUpper(password))
	}
	requireStatus(t, codes.Unknown, "bcrypt: password length exceeds 72 bytes", change(longest+"x", ""))
	require.NoError(t, change("hunter2hunter2", ""))
	refused("hunter2hunter2\x00more")
	refused("")
	for _, notBcrypt := range []string{"", "password", "$2a$04$short", "$1$salt$qJH7.N4xYta3aEG/dfqo/0"} {
		require.NoError(t, change("", notBcrypt))
		refused("password")
		refused("")
	}

	m.Stop()
	secrets := []string{"hunter2", passwordOf("root")}
	if !subjectIsEtcd() { // etcd's log holds its tokens.
		secrets = append(secrets, strings.Split(rootToken, ".")[0])
	}
	requireNoSecret := func(where, text string) {
		for _, secret := range secrets {
			require.False(t, strings.Contains(text, secret), "%s holds %q", where, secret)
		}
	}
	requireNoSecret("the output", m.Log())
	require.NoError(t, filepath.WalkDir(m.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			requireNoSecret(path, string(must(os.ReadFile(path))(t)))
		}
		return err
	}))
}

// Whichever way a login and a change of password interleave, no token of the old password may work
// once the change has been acknowledged.
func TestAuthPasswordChangeRacesLogins(t *testing.T) {
	ctx := begin(t)
	_, b := singleWithAuth(ctx, t)
	root := b.login(ctx, t, "root")
	// Hashes made here leave the server's workers to the logins, so a change lands in the middle of one.
	set := func(password string) {
		hash := base64.StdEncoding.EncodeToString(must(bcrypt.GenerateFromPassword([]byte(password), 6))(t))
		must(b.UserChangePassword(root, &pb.AuthUserChangePasswordRequest{Name: "alice", HashedPassword: hash}))(t)
	}
	set("0")
	for round := range 8 {
		var logins sync.WaitGroup
		var issued atomic.Int32
		tokens := make([][]string, 4)
		for i := range tokens {
			logins.Go(func() {
				for {
					response, err := b.Authenticate(ctx, &pb.AuthenticateRequest{Name: "alice", Password: fmt.Sprint(round)})
					if err != nil {
						assert.Equal(t, loginFailedText, status.Convert(err).Message())
						return
					}
					tokens[i] = append(tokens[i], response.Token)
					issued.Add(1)
				}
			})
		}
		for deadline := time.Now().Add(harness.Patience); issued.Load() == 0; time.Sleep(time.Millisecond) {
			require.True(t, time.Now().Before(deadline), "nobody could log in")
		}
		set(fmt.Sprint(round + 1))
		logins.Wait()
		for _, some := range tokens {
			for _, token := range some {
				b.requireDead(withToken(ctx, token), t)
			}
		}
	}
}

func TestAuthStrangerRaisesNoAlarm(t *testing.T) {
	ctx := begin(t)
	_, b := singleWithAuth(ctx, t, "--quota-backend-bytes=500000")
	root, large := b.login(ctx, t, "root"), &pb.PutRequest{Key: []byte("k"), Value: make([]byte, 600_000)}
	if !subjectIsEtcd() { // etcd checks the quota first.
		requireStatus(t, codes.InvalidArgument, nobodyText, errorOf(b.Put(ctx, large)))
		require.Empty(t, must(b.Alarm(root, &pb.AlarmRequest{}))(t).Alarms)
	}
	requireStatus(t, codes.ResourceExhausted, noSpaceText, errorOf(b.Put(root, large)))
	require.Len(t, must(b.Alarm(root, &pb.AlarmRequest{}))(t).Alarms, 1)
}
