package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

func offline(m *harness.Member, args ...string) toolRun {
	return tryTool(harness.CtlBinary(), append(args, "--data-dir", m.DataDir)...)
}

func largestFile(t *testing.T, pattern string) (largest string, total int64) {
	t.Helper()
	var most int64
	for _, path := range must(filepath.Glob(pattern))(t) {
		size := must(os.Stat(path))(t).Size()
		if total += size; size > most {
			largest, most = path, size
		}
	}
	require.NotEmpty(t, largest, pattern)
	return largest, total
}

func tables(m *harness.Member) string { return filepath.Join(m.DataDir, "member/store/db-*/*.sst") }

func flipByte(t *testing.T, path string, at func(content string) int) {
	t.Helper()
	content := must(os.ReadFile(path))(t)
	content[at(string(content))] ^= 0x10
	require.NoError(t, os.WriteFile(path, content, 0))
}

func TestOfflineCommandsReadAStoppedMemberAndChangeNothing(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	client := m.Client()
	writeHistory(ctx, t, client)
	first := put(t, client, "odd\n\"key", "private")
	last := must(client.Delete(ctx, "large"))(t).Header.Revision
	hashes := map[int64]*clientv3.HashKVResponse{}
	for _, revision := range []int64{0, first} {
		hashes[revision] = must(client.HashKV(ctx, m.ClientURL, revision))(t)
	}
	keys := get(t, client, "\x00", clientv3.WithFromKey(), clientv3.WithCountOnly()).Count
	must(client.UserAdd(ctx, "someone", "sesame"))(t)
	for _, command := range [][]string{{"verify"}, {"hashkv"}, {"wal", "dump"}, {"db", "dump"}, {"defrag"}} {
		offline(m, command...).refused(t, "in use by another process")
	}
	m.Stop()
	before := fileDigests(t, m.DataDir)

	require.Contains(t, offline(m, "verify").ok(t), fmt.Sprintf("revision %d, compacted %d, keys %d\n", last, hashes[0].CompactRevision, keys))
	for revision, hash := range hashes {
		require.Equal(t, fmt.Sprintf("%d, %d, %d\n", hash.Hash, hash.HashRevision, hash.CompactRevision),
			offline(m, "hashkv", "--rev", fmt.Sprint(revision)).ok(t))
	}
	require.JSONEq(t, fmt.Sprintf(`{"hash":%d,"hashRevision":%d,"compactRevision":%d}`, hashes[0].Hash, last, hashes[0].CompactRevision),
		offline(m, "hashkv", "-w", "json").ok(t))
	offline(m, "hashkv", "--rev", "2").refused(t, "has been compacted")
	offline(m, "hashkv", "--rev", "9999").refused(t, "future revision")

	const key = `key: "odd\n\"key" `
	log, store := offline(m, "wal", "dump").ok(t), offline(m, "db", "dump").ok(t)
	require.Contains(t, log, `put { `+key+`value: "<7 bytes>" }`)
	require.True(t, strings.HasSuffix(log, "\nclean stop\n"))
	require.NotContains(t, offline(m, "wal", "dump", "--start-index", "9999").ok(t), "\nentry ")
	require.Equal(t, int(keys), strings.Count(store, "\nkey: "))
	require.Equal(t, 3, strings.Count(store, "\nlease: "))
	require.Contains(t, store, `user: name: "someone" password: "<hidden>"`)
	require.NotContains(t, log+store, "private")
	withValues := offline(m, "wal", "dump", "--values").ok(t) + offline(m, "db", "dump", "--values").ok(t)
	require.Equal(t, 2, strings.Count(withValues, `value: "private"`))
	require.NotRegexp(t, `sesame|\$2[ab]\$\d\d\$|JDJ[hi]JDEw`, withValues) // bcrypt's prefix, also in base64.
	require.Regexp(t, fmt.Sprintf(`^put: key: "large" .*\ndelete: key: "large" mod_revision: %d\n$`, last),
		offline(m, "db", "dump", "--history", "--prefix", "large").ok(t))
	require.Equal(t, before, fileDigests(t, m.DataDir))

	empty := harness.TempDir(t)
	tryTool(harness.CtlBinary(), "verify", "--data-dir", empty).refused(t, "not a Bulkhead data directory")
	tryTool(harness.CtlBinary(), "defrag", "--data-dir", empty).refused(t, "holds no Bulkhead store")
	offline(m, "verify", "--wal-dir", empty).refused(t, "is not this member's log")
	require.Empty(t, must(os.ReadDir(empty))(t))
}

func TestOfflineDefragGivesSpaceBack(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	var revision int64
	for range 20 {
		revision = put(t, m.Client(), "k", noise(200<<10))
	}
	m.Stop()
	m.Start()
	must(m.Client().Compact(ctx, revision))(t)
	want := inventory(ctx, t, m)
	m.Stop()
	offline(m, "defrag").ok(t)
	_, size := largestFile(t, tables(m))
	require.Less(t, size, int64(400<<10))
	offline(m, "verify").ok(t)
	m.Start()
	require.Equal(t, want, inventory(ctx, t, m))
}

func TestRepairOfAStoreAndThenOfALog(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3, "--snapshot-count=10", "--snapshot-catchup-entries=5")
	writeHistory(ctx, t, c.Client())
	c.Converge()
	m := c.Follower()
	id := m.ID()
	want := inventory(ctx, t, m)

	m.Stop()
	table, _ := largestFile(t, tables(m))
	flipByte(t, table, func(content string) int { return len(content) / 3 })
	offline(m, "verify").refused(t, filepath.Base(table))
	require.NoError(t, os.RemoveAll(filepath.Join(m.DataDir, "member/store")))
	m.Start()
	require.Equal(t, want, inventory(ctx, t, m))

	put(t, m.Client(), "marker", "in the log")
	want = inventory(ctx, t, m)
	m.Stop()
	segments := must(filepath.Glob(filepath.Join(m.DataDir, "member/wal/*.seg")))(t)
	segment := segments[len(segments)-1]
	flipByte(t, segment, func(content string) int { return strings.LastIndex(content, "in the log") })
	offline(m, "verify").refused(t, filepath.Base(segment))
	dump := offline(m, "wal", "dump")
	dump.refused(t, "the log is damaged")
	require.Contains(t, dump.out, "identity: ")
	c.Remove(m, id)
	require.Equal(t, want, inventory(ctx, t, c.Grow(false)))
}
