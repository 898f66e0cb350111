package interop

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

var writeFixture = flag.Bool("write-fixture", false, "add this release's data directory to tests/support/fixtures")

const fixtureDir = "tests/support/fixtures"

// Long enough for a blob file.
var fixtureOldValue = strings.Repeat("old", 1000)

// makeFixture leaves some changes in the store and the rest only in the log, as a crash does.
func makeFixture(t *testing.T, file string) {
	ctx := harness.Context(t)
	m := harness.Single(t, "--bcrypt-cost=4")
	client := m.Client()
	lease := must(client.Grant(ctx, 86400))(t).ID
	put(t, client, "k", "compacted")
	must(client.Compact(ctx, put(t, client, "k", fixtureOldValue), clientv3.WithCompactPhysical()))(t)
	must(client.Txn(ctx).Then(clientv3.OpPut("k", "new"), clientv3.OpPut("a\x00b", "\xff\x00"), clientv3.OpPut("gone", "")).Commit())(t)
	put(t, client, "leased", "v", clientv3.WithLease(lease))
	must(client.Delete(ctx, "gone"))(t)
	enableAuth(ctx, t, m)
	m.Stop()
	m.Launch()
	root := signedIn(t, m, "root", rootPassword)
	put(t, root, "tail", "only in the log")
	must(root.UserAdd(ctx, "late", "comer"))(t)
	m.Kill()
	tryTool("tar", "-C", m.DataDir, "--owner=0", "--group=0", "--sort=name", "--exclude=*.tmp", "-czf", file, "member").ok(t)
}

// These expectations hold for every release's fixture. Never change a fixture: add one.
func TestFixturesOfEveryReleaseOpen(t *testing.T) {
	ctx := begin(t)
	version := strings.Fields(tryTool(harness.ServerBinary(), "--version").ok(t))[2]
	own := harness.FromRoot(filepath.Join(fixtureDir, "data-"+version+".tar.gz"))
	if *writeFixture {
		require.NoFileExists(t, own)
		makeFixture(t, own)
	}
	require.FileExists(t, own, "a new release needs its fixture; run this test with -write-fixture")

	for _, file := range must(filepath.Glob(harness.FromRoot(fixtureDir + "/data-*.tar.gz")))(t) {
		unpack := func() *harness.Member {
			m := lone(t, harness.ServerBinary())
			require.NoError(t, os.MkdirAll(m.DataDir, 0o700))
			tryTool("tar", "-C", m.DataDir, "--no-same-owner", "-xzf", file).ok(t)
			return m
		}
		stopped := unpack()
		offline(stopped, "defrag").ok(t) // Which converts a store of an earlier format.
		require.Contains(t, offline(stopped, "verify").ok(t), "revision 7, compacted 3, keys 4\n")

		m := unpack()
		m.Launch()
		root := signedIn(t, m, "root", rootPassword)

		var keys []string
		for _, kv := range get(t, root, "\x00", clientv3.WithFromKey()).Kvs {
			keys = append(keys, fmt.Sprintf("%q=%q %d-%d v%d %v", kv.Key, kv.Value, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease != 0))
		}
		require.Equal(t, []string{`"a\x00b"="\xff\x00" 4-4 v1 false`, `"app/k"="v" 7-7 v1 false`, `"k"="new" 2-4 v3 false`,
			`"leased"="v" 5-5 v1 true`, `"tail"="only in the log" 8-8 v1 false`}, keys)
		require.Equal(t, fixtureOldValue, valueOf(t, root, "k", clientv3.WithRev(3)))
		require.ErrorContains(t, errorOf(root.Get(ctx, "k", clientv3.WithRev(2))), "has been compacted")
		deletion := receive(t, root.Watch(ctx, "gone", clientv3.WithRev(5))).Events[0]
		require.Equal(t, "DELETE 6", fmt.Sprint(deletion.Type, deletion.Kv.ModRevision))
		require.Equal(t, []string{"app", "certified", "late", "root"}, must(root.UserList(ctx))(t).Users)
		requirePasswordsKept(ctx, t, m)

		lease := must(root.Leases(ctx))(t).Leases[0].ID
		require.EqualValues(t, 86400, must(root.TimeToLive(ctx, lease))(t).GrantedTTL)
		require.EqualValues(t, 9, must(root.Revoke(ctx, lease))(t).Header.Revision)
		require.Empty(t, get(t, root, "leased").Kvs)
	}
}
