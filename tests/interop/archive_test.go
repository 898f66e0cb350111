package interop

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

var quicklyCutLog = []string{cheapHashes, "--snapshot-count=20", "--snapshot-catchup-entries=5"}

type archiveSpan struct {
	First    int64     `json:"first_revision"`
	Last     int64     `json:"last_revision"`
	LastTime time.Time `json:"last_time"`
	Bases    int
	TimeGaps []struct{ After, Before time.Time } `json:"time_gaps"`
}

type archiveStatus struct {
	Spans, Gaps []archiveSpan
	Damage      []string
}

type archiver struct {
	commandLine
	dir string
}

func newArchiver(t *testing.T, members ...*harness.Member) archiver {
	return archiver{ctlAt(t, clientURLsOf(members...)...), filepath.Join(harness.TempDir(t), "archive")}
}

func (a archiver) launch(flags ...string) runningCommand {
	return a.start(append([]string{"archive", a.dir}, flags...)...)
}

func (a archiver) status() archiveStatus {
	if output := a.run("archive", "status", a.dir, "-wjson").stdout; output != "" {
		return decoded[archiveStatus](a.t, output)
	}
	return archiveStatus{}
}

func (a archiver) await(what string, holds func(archiveStatus) bool) (status archiveStatus) {
	a.t.Helper()
	harness.Eventually(a.t, what, func(context.Context) error {
		if status = a.status(); len(status.Spans) == 0 || !holds(status) {
			return fmt.Errorf("the archive has %+v", status)
		}
		return nil
	})
	return status
}

// catchUp returns a time at which the cluster was as it is now, and which the archive can restore.
func (a archiver) catchUp() time.Time {
	now := time.Now()
	status := a.await("the archive to catch up", func(s archiveStatus) bool { return s.Spans[len(s.Spans)-1].LastTime.After(now.Add(time.Second)) })
	return status.Spans[len(status.Spans)-1].LastTime
}

func (a archiver) restore(flags ...string) *harness.Member {
	a.t.Helper()
	return startRestored(a.t, harness.CtlBinary(), a.dir, harness.ServerBinary(), append(flags, keepHistory)...)
}

func (a archiver) refuses(why string, flags ...string) {
	a.t.Helper()
	m := lone(a.t, harness.ServerBinary())
	tryTool(harness.CtlBinary(), append(restoreArgs(a.dir, m), flags...)...).refused(a.t, why)
	entries, _ := os.ReadDir(m.DataDir)
	require.Empty(a.t, entries)
}

func toRevision(revision int64) string { return fmt.Sprint("--to-revision=", revision) }

func TestArchiveRestoresAnyMoment(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3, quicklyCutLog...)
	m := c.Members[2]
	a := newArchiver(t, c.Members...)
	a.commandLine = a.with("--user=root:" + rootPassword)
	metricsURL := harness.URL(t)
	flags := []string{"--close-every=1s", "--listen-metrics-url=" + metricsURL}
	// These two are in the base, and the entries after it depend on which grant each lease is.
	expiring := []clientv3.LeaseID{must(m.Client().Grant(ctx, 4))(t).ID, must(m.Client().Grant(ctx, 4))(t).ID}
	for i, lease := range expiring {
		put(t, m.Client(), fmt.Sprint("leased/", i), "", clientv3.WithLease(lease))
	}
	running := a.launch(flags...)
	running.WaitForLog("saved a base")
	require.Contains(t, a.run("archive", a.dir).stderr, "lock")
	waitForCount(t, m.Client(), "leased/", 0)
	oneExpired := get(t, m.Client(), "k").Header.Revision - 1

	writeHistory(ctx, t, m.Client())
	enableAuth(ctx, t, m)
	root := signedIn(t, m, "root", rootPassword)
	revision := put(t, root, "by", "a token")
	must(root.UserAdd(ctx, "after-the-last-write", "x"))(t)
	first, firstTime := inventory(ctx, t, m), a.catchUp()
	metrics := awaitMetrics(t, metricsURL, fmt.Sprint("bulkhead_archive_revision == ", revision))
	require.Less(t, metrics.sum("bulkhead_archive_lag_seconds"), harness.Patience.Seconds())

	// The members keep the log for it, even through their own restarts.
	running.Kill()
	putEach(t, root, "unseen/", 300, "v")
	unseenTime := time.Now()
	time.Sleep(time.Second) // An absence that is any shorter leaves no gap in the times.
	c.Kill()
	for _, survivor := range c.Members[1:] {
		survivor.Launch()
	}
	m.WaitReady()
	root = signedIn(t, m, "root", rootPassword)
	putEventually(t, root, "k", "v")
	putEach(t, root, "unseen/", 300, "w")
	must(root.Compact(ctx, put(t, root, "k", "last")))(t)
	running = a.launch(flags...)
	second := inventory(ctx, t, m)
	a.catchUp()
	require.Zero(t, running.interrupt())
	status := a.status()
	require.Len(t, status.Spans, 1)
	require.Equal(t, 1, status.Spans[0].Bases)
	for _, file := range must(filepath.Glob(a.dir + "/*-*"))(t) {
		require.Equal(t, ".bha", filepath.Ext(file))
		require.Equal(t, os.FileMode(0o600), must(os.Stat(file))(t).Mode())
	}

	require.Equal(t, first, inventory(ctx, t, a.restore(toRevision(revision))))
	require.Equal(t, first, inventory(ctx, t, a.restore("--to-time="+firstTime.In(time.FixedZone("", 5*3600)).Format(time.RFC3339Nano))))
	require.Equal(t, second, inventory(ctx, t, a.restore()))
	require.Len(t, get(t, a.restore(toRevision(oneExpired)).Client(), "leased/", clientv3.WithPrefix()).Kvs, 1)

	a.refuses("lacks revision 1: it has revisions 3 to", toRevision(1))
	a.refuses("lacks revision", toRevision(status.Spans[0].Last+1))
	a.refuses("but not their times", "--to-time="+unseenTime.Format(time.RFC3339Nano))
	a.refuses("by this host's clock", "--to-time=2 days ago")
	a.refuses("in this host's zone", "--to-time=2099-01-01 00:00")
	a.refuses("is not a time", "--to-time=yesterday")

	largest := slices.MaxFunc(must(filepath.Glob(a.dir+"/log-*"))(t), func(a, b string) int {
		return int(must(os.Stat(a))(t).Size() - must(os.Stat(b))(t).Size())
	})
	m.Damage(0.5, largest)
	outcome := a.run("archive", "status", a.dir)
	require.Equal(t, 1, outcome.code)
	require.Contains(t, outcome.stderr, filepath.Base(largest))
	require.NoError(t, os.Remove(largest))
	a.refuses("lacks revision", toRevision(status.Spans[0].Last))
	base := must(filepath.Glob(a.dir + "/base-*"))(t)[0]
	m.Damage(0.5, base)
	a.refuses(filepath.Base(base), toRevision(status.Spans[0].First))
}

func TestArchiveRefusesAnotherClusterOrHistory(t *testing.T) {
	begin(t)
	m := harness.Single(t)
	file := saveSnapshot(t, harness.CtlBinary(), m)
	restore := func(value string, writes int) {
		m.Kill()
		m.Wipe()
		tryTool(harness.CtlBinary(), append(restoreArgs(file, m), keepHistory)...).ok(t)
		m.Start()
		putEventually(t, m.Client(), "k", value)
		putEach(t, m.Client(), "k", writes, value)
	}
	restore("one", 20)
	a := newArchiver(t, m)
	running := a.launch()
	a.catchUp()
	require.Zero(t, running.interrupt())
	before := fileDigests(t, a.dir)

	other := ctlAt(t, harness.Single(t).ClientURL).run("archive", a.dir)
	require.Equal(t, 3, other.code)
	require.Contains(t, other.stderr, "belongs to cluster")
	for _, writes := range []int{5, 20, 40} {
		restore("two", writes)
		refused := a.launch()
		refused.WaitForLog("another history")
		require.Equal(t, 3, refused.Wait().ExitCode())
	}
	require.Equal(t, before, fileDigests(t, a.dir))
	require.Contains(t, ctlAt(t, startOne(t, harness.ReferenceBinary()).ClientURL).run("archive", harness.TempDir(t)).stderr, "it is etcd")
}

func TestArchiveStartsAgainWhenTheLogIsGoneAndPrunes(t *testing.T) {
	begin(t)
	c := harness.Start(t, 3, quicklyCutLog...)
	client := c.Members[0].Client()
	a := newArchiver(t, c.Members[0])
	early := put(t, client, "k", "early")
	running := a.launch()
	a.catchUp()
	running.Kill()

	// This member was never asked to keep its log.
	other := c.Members[1]
	a.commandLine = ctlAt(t, other.ClientURL)
	lost := put(t, client, "k", "lost")
	harness.Eventually(t, "a gap", func(context.Context) error {
		putEach(t, client, "filler/", 100, "")
		other.Stop()
		defer other.Start()
		report := tryTool(harness.CtlBinary(), "verify", "--data-dir", other.DataDir).ok(t)
		var first int64
		must(fmt.Sscanf(report, "log: sound; entries %d", &first))(t)
		return expect(true, first > 50)
	})
	running = a.launch()
	running.WaitForLog("has a gap")
	status := a.await("a second base", func(s archiveStatus) bool { return len(s.Spans) == 2 })
	require.Equal(t, lost, status.Gaps[0].First)
	require.Contains(t, a.ok("archive", "status", a.dir), fmt.Sprint("GAP: lacks revisions ", lost))
	a.refuses("lacks revision", toRevision(lost))
	require.Equal(t, "early", valueOf(t, a.restore(toRevision(early)).Client(), "k"))
	running.Kill()

	keepWriting(t, c.Members[0])
	running = a.launch("--keep=2s", "--base-every=1s", "--close-every=500ms")
	a.await("pruning", func(s archiveStatus) bool { return len(s.Spans) == 1 && s.Spans[0].First > status.Spans[1].Last })
	require.Zero(t, running.interrupt())
	status = a.status()
	require.Empty(t, status.Damage)
	require.Equal(t, "lost", valueOf(t, a.restore(toRevision(status.Spans[0].First)).Client(), "k"))
	a.restore("--to-time=" + status.Spans[0].LastTime.Add(-2*time.Second).Format(time.RFC3339Nano))
}

func TestArchiveOfAStoppedMembersFiles(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3, cheapHashes)
	m := c.Leader()
	writeHistory(ctx, t, m.Client())
	enableAuth(ctx, t, m)
	root := signedIn(t, m, "root", rootPassword)
	committed := inventory(ctx, t, m)
	file := filepath.Join(harness.TempDir(t), "saved.db")
	ctl := commandLine{t: t, program: harness.CtlBinary()}
	require.Contains(t, ctl.run("snapshot", "save", file, "--data-dir", m.DataDir).stderr, "in use")
	put(t, root, "the last", "acknowledged write")
	c.Kill()
	require.NoError(t, os.RemoveAll(filepath.Join(m.DataDir, "member/run"))) // CopyFS refuses its sockets.
	before := fileDigests(t, m.DataDir)

	// Some other write to the log may have carried the commit index.
	isInDoubt := strings.Contains(ctl.run("snapshot", "save", file, "--data-dir", m.DataDir).stderr, "may be acknowledged writes")
	require.Len(t, must(os.ReadDir(filepath.Dir(file)))(t), 1)
	requireSoundBolt(t, file)
	want := inventory(ctx, t, startRestored(t, harness.EtcdTool("etcdutl"), file, harness.ReferenceBinary()))
	require.Contains(t, ctl.ok("du", "the", "--snapshot", file), "the last")
	copied := filepath.Join(harness.TempDir(t), "copy")
	require.NoError(t, os.CopyFS(copied, os.DirFS(filepath.Join(m.DataDir, "member"))))
	for _, source := range []string{m.DataDir, copied} {
		require.Equal(t, want, inventory(ctx, t, startRestored(t, harness.CtlBinary(), source, harness.ServerBinary(), keepHistory)))
	}
	require.Equal(t, before, fileDigests(t, m.DataDir))
	if !isInDoubt {
		committed = want
	}
	require.Equal(t, committed, inventory(ctx, t, startRestored(t, harness.CtlBinary(), copied, harness.ServerBinary(), keepHistory, "--committed-only")))

	segment := must(filepath.Glob(copied + "/wal/*.seg"))(t)[0]
	m.Damage(0, segment)
	require.Contains(t, ctl.run("snapshot", "save", file+"2", "--data-dir", copied).stderr, filepath.Base(segment))
	require.Len(t, must(os.ReadDir(filepath.Dir(file)))(t), 1)
}

func TestArchiveBackupPicksAMemberThatIsUpToDate(t *testing.T) {
	begin(t)
	c := harness.New(t, harness.Config{Size: 3, Partitionable: true}).Start()
	leader, stale := c.Leader(), c.Follower()
	c.Isolate(stale)
	putEventually(t, leader.Client(), "k", "recent")
	file := filepath.Join(harness.TempDir(t), "picked.db")
	outcome := ctlAt(t, harness.URL(t), leader.ClientURL, stale.ClientURL).with("--command-timeout=5s").run("snapshot", "save", "--pick", file)
	require.Equal(t, 2, strings.Count(outcome.stderr, "passing over"), outcome.stderr)
	require.Equal(t, "recent", valueOf(t, startRestored(t, harness.CtlBinary(), file, harness.ServerBinary()).Client(), "k"))
}
