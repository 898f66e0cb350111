package interop

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

const (
	convertingText = `"msg":"converting the store"`
	convertedText  = `"msg":"converted the store"`
	purgedText     = "finished scheduled compaction"
)

// oldMember is a lone member that release 0.1.0 was killed over, and that is set to run the server under test.
type oldMember struct {
	*harness.Member
	disk  faultyDisk
	facts []string // Its last inventory.
	size  int64    // Its logical size, once all is purged.
}

// newOldMember leaves a store with changes of every kind and a purge half done, and more changes in the log alone.
func newOldMember(ctx context.Context, t *testing.T) oldMember {
	m := oldMember{Member: lone(t, harness.ReleasedBinary())}
	m.disk = useFaultyDisk(t, m.Member)
	m.Start()
	client := m.Client()
	writeHistory(ctx, t, client)
	for range 20 {
		putMany(t, client, "churn/", 1000, noise(20))
	}
	compactAt := must(client.Delete(ctx, "churn/01", clientv3.WithPrefix()))(t).Header.Revision
	// On both sides of the size at which format 2 keeps a value apart, replaced and deleted.
	for _, size := range []int{513, 0, 512, 9000, 511} {
		putMany(t, client, "sizes/", 50, noise(size))
		must(client.Delete(ctx, "sizes/001", clientv3.WithPrefix()))(t)
	}
	enableAuth(ctx, t, m.Member)
	m.Stop()

	m.Start() // With an empty cache, so that slow reads hold the purge up.
	root := signedIn(t, m.Member, "root", rootPassword)
	size := func() int64 { return must(root.Status(ctx, m.ClientURL))(t).DbSize }
	unpurged := size()
	m.disk.setRule("read delay=300", "")
	must(root.Compact(ctx, compactAt))(t)
	harness.Eventually(t, "the purge to begin", func(context.Context) error { return expect(true, size() < unpurged) })
	m.Stop()
	require.NotContains(t, m.Log(), purgedText)
	m.disk.heal()

	m.Start()
	root = signedIn(t, m.Member, "root", rootPassword)
	m.disk.setRule("write hang", "") // So the store stays as it is.
	m.WaitForLog(purgedText)
	putMany(t, root, "sizes/", 20, noise(600), clientv3.WithLease(must(root.Grant(ctx, 5000))(t).ID))
	must(root.UserAdd(ctx, "late", "comer"))(t)
	m.facts, m.size = inventory(ctx, t, m.Member), size()
	m.Kill()
	m.disk.heal()
	m.Binary = harness.ServerBinary()
	return m
}

// requireWhole starts the member, and requires all that it had.
func (m oldMember) requireWhole(ctx context.Context, t *testing.T) {
	t.Helper()
	m.Start()
	require.Equal(t, m.facts, inventory(ctx, t, m.Member))
	require.Len(t, namesIn(t, storeDir(m.Member)), 1)
}

func TestConversionKeepsEverything(t *testing.T) {
	ctx := begin(t)
	m := newOldMember(ctx, t)
	m.requireWhole(ctx, t)
	require.Contains(t, m.Log(), convertedText)
	requirePasswordsKept(ctx, t, m.Member)
	m.WaitForLog(purgedText)
	require.Equal(t, m.size, must(signedIn(t, m.Member, "root", rootPassword).Status(ctx, m.ClientURL))(t).DbSize)
	m.Stop()
	offline(m.Member, "verify").ok(t)
	m.requireWhole(ctx, t)
	require.NotContains(t, m.Log(), convertingText)
}

func TestConversionByDefragWhileOtherCommandsRefuse(t *testing.T) {
	ctx := begin(t)
	m := newOldMember(ctx, t)
	hash := tryTool(releasedCtl(), "hashkv", "--data-dir", m.DataDir).ok(t)
	before := fileDigests(t, storeDir(m.Member))
	for _, command := range [][]string{{"verify"}, {"hashkv"}, {"db", "dump"}} {
		offline(m.Member, command...).refused(t, "has format 1, which must be converted before this release can read it")
	}
	offline(m.Member, "wal", "dump").ok(t)
	require.Equal(t, before, fileDigests(t, storeDir(m.Member)))

	offline(m.Member, "defrag").ok(t)
	offline(m.Member, "verify").ok(t)
	require.Equal(t, hash, offline(m.Member, "hashkv").ok(t))
	m.requireWhole(ctx, t)
	require.NotContains(t, m.Log(), convertingText)
}

// Each round stops a fresh copy of the member after a later call to the disk, until one gets to serve.
func TestConversionSurvivesKillsAndPowerCuts(t *testing.T) {
	t.Parallel()
	m := newOldMember(harness.Context(t), t)
	random := rand.New(rand.NewPCG(harness.Seed(t), 0))
	original := filepath.Join(harness.TempDir(t), "data")
	require.NoError(t, os.Rename(m.DataDir, original))
	// stopAt reports whether the rule stopped the member.
	stopAt := func(rule, prefix string, losePower bool) bool {
		t.Logf("%s %s, losing power: %v", rule, prefix, losePower)
		m.Wipe()
		tryTool("cp", "-a", original, m.DataDir).ok(t)
		m.disk.record()
		m.disk.setRule(rule, prefix)
		m.Binary = harness.ServerBinary()
		m.Launch()
		stopped := m.disk.awaitOffOrReady()
		m.Kill()
		m.disk.heal()
		if losePower {
			m.disk.loseUnsynced(random.Uint64())
		}
		// Until the new store has its name, the release can still take the directory back.
		if _, err := os.Stat(storeDir(m.Member) + "/db-2"); err != nil && random.IntN(4) == 0 {
			m.Binary = harness.ReleasedBinary()
		}
		m.requireWhole(harness.Context(t), t)
		m.Kill()
		return stopped
	}
	for calls := 1; stopAt(fmt.Sprint("any cut=", calls), "", *long || random.IntN(3) > 0); {
		calls += 1 + random.IntN(sized(40, 1))
	}
	for _, losePower := range []bool{false, true} {
		require.True(t, stopAt("remove cut=1", "db-1", losePower))
	}
}

func TestConversionNeedsRoom(t *testing.T) {
	ctx := begin(t)
	m := newOldMember(ctx, t)
	before := fileDigests(t, storeDir(m.Member))

	// A sparse file makes the store look as large as the disk.
	var disk syscall.Statfs_t
	require.NoError(t, syscall.Statfs(m.DataDir, &disk))
	ballast := storeDir(m.Member) + "/db-1/ballast"
	require.NoError(t, os.WriteFile(ballast, nil, 0o600))
	require.NoError(t, os.Truncate(ballast, int64(disk.Blocks)*disk.Bsize))
	requireRefusesToStart(t, m.Member, "Nothing has changed: make room, or run release 0.1.0 again")
	require.Regexp(t, `needs \d+ MiB of free disk space, and there are \d+ MiB`, m.Log())
	offline(m.Member, "defrag").refused(t, "MiB of free disk space")
	require.NoError(t, os.Remove(ballast))
	require.Equal(t, before, fileDigests(t, storeDir(m.Member)))

	// Something else fills the disk after the check.
	m.disk.setRule("write ENOSPC", "staged-2/0000")
	m.Launch()
	m.WaitForLog("No space left on device")
	m.Kill()
	m.disk.heal()
	require.Subset(t, fileDigests(t, storeDir(m.Member)), before)

	m.Binary = harness.ReleasedBinary()
	m.requireWhole(ctx, t)
	m.Kill()
	m.Binary = harness.ServerBinary()
	m.requireWhole(ctx, t)
}

func TestConversionThatIsSlowShowsProgressAndIsGivenTime(t *testing.T) {
	ctx := begin(t)
	m := lone(t, harness.ReleasedBinary(), "--daemon-hang-timeout=1s", "--upgrade-timeout=1s")
	m.Start()
	for i := range 30 {
		putMany(t, m.Client(), fmt.Sprint(i, "/"), 100, noise(10_000))
	}
	want := inventory(ctx, t, m)
	m.Stop()

	n, disk := listenForNotifications(t), useFaultyDisk(t, m)
	m.Binary, m.Env = harness.ServerBinary(), append(m.Env, "NOTIFY_SOCKET="+n.path)
	disk.setRule("read delay=5", "db-1")
	m.Launch()
	m.WaitForLog(convertingText)
	applier := pidOfProgram(t, m, "bulkhead-apply")
	harness.Eventually(t, "two reports of progress", func(context.Context) error {
		return expect(true, strings.Count(m.Log(), `"percent":`) >= 2)
	})
	require.NotContains(t, n.next(`EXTEND_TIMEOUT_USEC=\d+`, `EXTEND_TIMEOUT_USEC=\d+`), "READY=1")
	disk.heal()
	m.WaitReady()
	require.Equal(t, applier, pidOfProgram(t, m, "bulkhead-apply"))
	require.Equal(t, want, inventory(ctx, t, m))
}
