package interop

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"bulkhead/tests/interop/harness"
)

const rootPassword = "the root's password"

// quickEtcd saves a second on each start of a lone etcd, and most of the time that passwords take.
var quickEtcd = []string{"--heartbeat-interval=20", "--election-timeout=200", "--bcrypt-cost=4"}

// etcdReleases are those that data may come from. $OLD_ETCD_BIN takes the place of Debian's 3.4.
func etcdReleases() map[string]string {
	old := os.Getenv("OLD_ETCD_BIN")
	if old == "" {
		old = harness.EtcdTool("etcd-3.4")
	}
	return map[string]string{"current": harness.ReferenceBinary(), "old": old}
}

// lone prepares a cluster of one, without starting it.
func lone(t testing.TB, binary string, flags ...string) *harness.Member {
	return harness.New(t, harness.Config{Size: 1, Binary: binary, Flags: slices.Concat(quickEtcd, flags)}).Members[0]
}

type toolRun struct {
	out, complaint string
	err            error
	refusal        string // The error with which this command refuses.
}

func tryTool(program string, args ...string) toolRun {
	cmd := exec.Command(program, args...)
	var out, complaint bytes.Buffer
	cmd.Env, cmd.Stdout, cmd.Stderr = harness.Environ(), &out, &complaint
	err := cmd.Run()
	refusal := "exit status 1"
	if slices.Contains(args, "save") {
		refusal = "exit status 5" // As etcdctl.
	}
	return toolRun{out.String(), complaint.String(), err, refusal}
}

func (r toolRun) ok(t testing.TB) string {
	t.Helper()
	require.NoError(t, r.err, r.complaint)
	return r.out
}

func (r toolRun) refused(t testing.TB, why string) {
	t.Helper()
	require.EqualError(t, r.err, r.refusal, r.complaint)
	require.Contains(t, r.complaint, why)
}

// saveSnapshot runs `snapshot save` of etcdctl or bulkheadctl, and returns the file.
func saveSnapshot(t testing.TB, program string, m *harness.Member, flags ...string) string {
	t.Helper()
	file := filepath.Join(harness.TempDir(t), "snapshot.db")
	out := tryTool(program, append([]string{"--endpoints", m.ClientURL, "--dial-timeout=1m", "snapshot", "save", file}, flags...)...).ok(t)
	require.Contains(t, out, "Snapshot saved at "+file+"\n")
	return file
}

// restoreArgs are those of etcdutl and bulkheadctl alike, for m as one of the members.
func restoreArgs(file string, m *harness.Member, members ...*harness.Member) []string {
	var peers []string
	for _, each := range members {
		peers = append(peers, each.Name+"="+each.PeerURL)
	}
	if len(members) == 0 {
		peers = []string{m.Name + "=" + m.PeerURL}
	}
	return []string{"snapshot", "restore", file, "--name", m.Name, "--data-dir", m.DataDir, "--initial-advertise-peer-urls", m.PeerURL,
		"--initial-cluster", strings.Join(peers, ","), "--initial-cluster-token", harness.Token}
}

// keepHistory makes either tool restore a snapshot as it is.
const keepHistory = "--bump-revision=0"

// startRestored restores a lone member with one of the two tools, and runs a server on it.
func startRestored(t testing.TB, program, file, binary string, flags ...string) *harness.Member {
	t.Helper()
	m := lone(t, binary)
	tryTool(program, append(restoreArgs(file, m), flags...)...).ok(t)
	m.Start()
	return m
}

func requireSoundBolt(t testing.TB, file string) {
	t.Helper()
	db := must(bolt.Open(file, 0, &bolt.Options{ReadOnly: true, PreLoadFreelist: true}))(t)
	defer db.Close()
	require.NoError(t, db.View(func(tx *bolt.Tx) (err error) {
		for err = range tx.Check() {
			t.Error(err)
		}
		return err
	}))
}

func signedIn(t testing.TB, m *harness.Member, user, password string) (client *clientv3.Client) {
	t.Helper()
	harness.Eventually(t, "signing in as "+user, func(context.Context) (err error) {
		client, err = clientv3.New(clientv3.Config{Endpoints: []string{m.ClientURL}, Username: user, Password: password,
			DialTimeout: harness.Patience, Logger: zap.NewNop()})
		return err
	})
	t.Cleanup(func() { client.Close() })
	return client
}

// writeHistory makes changes of every kind, to keys and values of every shape, and compacts at a deletion half way.
func writeHistory(ctx context.Context, t testing.TB, client *clientv3.Client) {
	t.Helper()
	random := rand.New(rand.NewPCG(harness.Seed(t), 0))
	leases := []clientv3.LeaseID{0, 0}
	for ttl := range int64(4) {
		leases = append(leases, must(client.Grant(ctx, 3000+ttl))(t).ID)
	}
	const rounds = 40
	for round := range rounds {
		var ops []clientv3.Op
		for _, n := range random.Perm(400)[:40] {
			key := fmt.Sprintf("k/%d%s", n/4, []string{"", "\x00", "\x00\x01", "\xff"}[n%4])
			value := noise([]int{0, 10, 300, 2100, 9000}[random.IntN(5)])
			if random.IntN(5) == 0 {
				ops = append(ops, clientv3.OpDelete(key))
			} else {
				ops = append(ops, clientv3.OpPut(key, value, clientv3.WithLease(leases[random.IntN(len(leases))])))
			}
		}
		must(client.Txn(ctx).Then(ops...).Commit())(t)
		if round == rounds/2 {
			deleted := must(client.Delete(ctx, "k/1", clientv3.WithPrefix()))(t)
			must(client.Compact(ctx, deleted.Header.Revision, clientv3.WithCompactPhysical()))(t)
		}
	}
	must(client.Revoke(ctx, leases[2]))(t)
	put(t, client, "large", noise(1200<<10))
	put(t, client, strings.Repeat("long key ", 5000), "v")
}

// enableAuth adds users and roles, and then writes as a user both where it may and where it may not.
func enableAuth(ctx context.Context, t testing.TB, m *harness.Member) {
	t.Helper()
	client := m.Client()
	for _, name := range []string{"root", "app"} {
		must(client.RoleAdd(ctx, name))(t)
		must(client.UserAdd(ctx, name, rootPassword))(t)
		must(client.UserGrantRole(ctx, name, name))(t)
	}
	must(client.UserChangePassword(ctx, "app", "changed"))(t)
	must(client.UserAddWithOptions(ctx, "certified", "", &clientv3.UserAddOptions{NoPassword: true}))(t)
	must(client.RoleGrantPermission(ctx, "app", "app/", "app0", clientv3.PermissionType(clientv3.PermReadWrite)))(t)
	must(client.AuthEnable(ctx))(t)
	app := signedIn(t, m, "app", "changed")
	put(t, app, "app/k", "v")
	require.ErrorContains(t, errorOf(app.Put(ctx, "forbidden", "v")), "permission denied")
}

// requirePasswordsKept checks what enableAuth did.
func requirePasswordsKept(ctx context.Context, t testing.TB, m *harness.Member) {
	t.Helper()
	require.ErrorContains(t, errorOf(m.Client().Get(ctx, "app/k")), "user name is empty")
	require.ErrorContains(t, errorOf(m.Client().Authenticate(ctx, "app", rootPassword)), "authentication failed")
	app := signedIn(t, m, "app", "changed")
	require.Equal(t, "v", valueOf(t, app, "app/k"))
	require.ErrorContains(t, errorOf(app.Get(ctx, "large")), "permission denied")
}

// inventory lists all that a client can learn of a member's data, a fact to a line. Writes must have stopped.
func inventory(ctx context.Context, t testing.TB, m *harness.Member) (facts []string) {
	t.Helper()
	client := signedIn(t, m, "root", rootPassword) // Which needs no user while auth is off.
	note := func(format string, args ...any) { facts = append(facts, fmt.Sprintf(format, args...)) }
	noteKey := func(kind string, kv interface{ GetKey() []byte }) {
		note("%s %.20q %x", kind, kv.GetKey(), sha256.Sum256(fmt.Append(nil, kv)))
	}
	all := get(t, client, "\x00", clientv3.WithFromKey())
	for _, kv := range all.Kvs {
		noteKey("key", kv)
	}
	revision, maintenance := all.Header.Revision, pb.NewMaintenanceClient(client.ActiveConnection())
	hash := must(maintenance.HashKV(ctx, &pb.HashKVRequest{}))(t)
	note("revision %d, compacted %d, hash %d", revision, hash.CompactRevision, hash.Hash)
	if middle := (hash.CompactRevision + revision) / 2; middle > max(hash.CompactRevision, 1) {
		note("hash %d at %d", must(maintenance.HashKV(ctx, &pb.HashKVRequest{Revision: middle}))(t).Hash, middle)
		note("%d keys at %d", get(t, client, "\x00", clientv3.WithFromKey(), clientv3.WithRev(middle)).Count, middle)
		watchCtx, cancel := context.WithCancel(ctx)
		defer cancel()
		watch := client.Watch(watchCtx, "\x00", clientv3.WithFromKey(), clientv3.WithRev(max(hash.CompactRevision, 1)), clientv3.WithPrevKV())
		for seen := int64(0); seen < revision; {
			response := receive(t, watch)
			require.NoError(t, response.Err())
			for _, event := range response.Events {
				noteKey(event.Type.String(), event.Kv)
				noteKey("after", event.PrevKv)
				seen = event.Kv.ModRevision
			}
		}
	}
	ordered := len(facts)
	for _, lease := range must(client.Leases(ctx))(t).Leases {
		held := must(client.TimeToLive(ctx, lease.ID, clientv3.WithAttachedKeys()))(t)
		slices.SortFunc(held.Keys, bytes.Compare)
		note("lease %x of %d s with %q", lease.ID, held.GrantedTTL, held.Keys)
	}
	for _, user := range must(client.UserList(ctx))(t).Users {
		note("user %s in %v", user, must(client.UserGet(ctx, user))(t).Roles)
	}
	for _, role := range must(client.RoleList(ctx))(t).Roles {
		if role != "root" { // Releases differ in how they show its rights.
			note("role %s may %v", role, must(client.RoleGet(ctx, role))(t).Perm)
		}
	}
	for _, alarm := range must(client.AlarmList(ctx))(t).Alarms {
		note("alarm %v of %d", alarm.Alarm, alarm.MemberID)
	}
	slices.Sort(facts[ordered:])
	return facts
}

// fileDigests has all that is below dir, by its relative path, with a digest for each regular file.
func fileDigests(t testing.TB, dir string) map[string][32]byte {
	t.Helper()
	digests := map[string][32]byte{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if digests[path] = [32]byte{}; err == nil && entry.Type().IsRegular() {
			content := must(os.ReadFile(filepath.Join(dir, path)))(t)
			digests[path] = sha256.Sum256(content)
		}
		return err
	}))
	return digests
}
