package interop

// The steps of a migration: the check, a start, the status, an export and the finish.

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

func TestMixedCheckIsADryRun(t *testing.T) {
	forEachPeerRelease(t, func(t *testing.T, etcd string) {
		begin(t)
		c := startEtcds(t, etcd, harness.Config{Size: 3})
		m := c.Members[0]
		check := ctlAt(t, m.ClientURL).with("--command-timeout=5s", "migration", "check", "--", "--data-dir="+m.DataDir)
		require.Regexp(t, `(?s)^ok +members.*ok +versions.*ok +flags.*ok +files.*ok +space.*should\stake`, check.ok())
		// As the steps for systemd have it.
		tryTool("env", "ETCD_NAME=host", "ETCD_DATA_DIR=/nonexistent", harness.CtlBinary(), "--endpoints="+m.ClientURL, "migration", "check", "--",
			"--environment-file="+saved(t, "ETCD_DATA_DIR="+m.DataDir)).ok(t)
		c.toBulkhead(c.Members[1])
		failures := map[string]string{
			"FAILS +flags +m1 gives a lease": "--election-timeout=5000",
			"FAILS +files":                   "--wal-dir=" + harness.TempDir(t),
			"would not start":                "--no-such-flag",
		}
		if !strings.HasSuffix(etcd, "3.5") { // It always allows one.
			failures["FAILS +flags +m2 allows 1 learners"] = "--max-learners=2"
		}
		for want, flag := range failures {
			outcome := check.run(flag)
			require.Regexp(t, want, outcome.stdout+outcome.stderr)
			require.Equal(t, 1, outcome.code)
		}
		c.Members[2].Kill()
		c.Leader()
		require.Regexp(t, "FAILS +members +m3 is not healthy", check.run().stdout)
	})
}

// requireAdoptionRefused starts Bulkhead on a stopped etcd's files, and requires that it leaves them as they are.
func requireAdoptionRefused(t *testing.T, m *harness.Member, why string, flags ...string) {
	t.Helper()
	defer func(binary string, flags []string) { m.Binary, m.Flags = binary, flags }(m.Binary, m.Flags)
	trimEtcdLog(t, m.DataDir+"/member/wal")
	before := fileDigests(t, m.DataDir)
	m.Binary, m.Flags = harness.ServerBinary(), append(flags, m.Flags...)
	requireRefusesToStart(t, m, why)
	require.Equal(t, before, fileDigests(t, m.DataDir))
}

func TestMixedStartChecksBeforeItTouchesAFile(t *testing.T) {
	begin(t)
	// A start waits an election timeout for each answer.
	c := startEtcds(t, harness.ReferenceBinary(), harness.Config{Size: 3, CA: harness.NewCA(t, harness.Cert{}), Flags: []string{"--election-timeout=3000"}})
	m := c.Members[0]
	m.Stop()
	c.Leader()
	m.Flags = append(m.Flags, "--election-timeout=9000")
	requireAdoptionRefused(t, m, "give every member the same --election-timeout")
}

func TestMixedStartNamesThePatchToUpgradeTo(t *testing.T) {
	begin(t)
	c := startEtcds(t, harness.ReferenceBinary(), harness.Config{Size: 2, Flags: []string{"--election-timeout=3000"}})
	c.Members[0].Stop()
	c.Members[1].Kill()
	earlier := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/version" {
			w.WriteHeader(http.StatusMethodNotAllowed)
		}
		fmt.Fprint(w, `{"etcdserver":"3.7.0","etcdcluster":"3.7.0"}`)
	})}
	go earlier.Serve(must(net.Listen("tcp", strings.TrimPrefix(c.Members[1].PeerURL, "http://")))(t))
	defer earlier.Close()
	requireAdoptionRefused(t, c.Members[0], "upgrade it to 3.7.1 or later")
}

func TestMixedRefusesAnOldEtcd(t *testing.T) {
	begin(t)
	c := startEtcds(t, harness.EtcdTool("etcd-3.4"), harness.Config{Size: 3, Flags: []string{"--enable-v2=true", "--election-timeout=3000"}})
	m := c.Members[0]
	httpDo(t, "PUT", m.ClientURL+"/v2/keys/k?value=v", "")
	report := ctlAt(t, m.ClientURL).run("migration", "check", "--", "--data-dir="+m.DataDir).stdout
	require.Regexp(t, `(?s)FAILS +versions +m1: it runs etcd "3\.4.*FAILS +files +it has keys of the v2 API`, report)
	m.Stop()
	requireAdoptionRefused(t, m, "swap them all at once", "--v2-deprecation=write-only-drop-data")
}

// Its files alone tell a member that there may be etcd members.
func TestMixedMemberSwappedWhileTheOthersAreDown(t *testing.T) {
	forEachPeerRelease(t, func(t *testing.T, etcd string) {
		begin(t)
		c := startEtcds(t, etcd, harness.Config{Size: 3})
		put(t, c.Client(), "k", "before")
		c.Kill()
		m := c.Members[0]
		m.Binary = harness.ServerBinary()
		m.Launch()
		m.WaitForLog("started Raft")
		c.Start()
		m.WaitReady()
		require.Equal(t, "before", valueOf(t, m.Client(), "k"))
		c.Converge()
	})
}

func TestMixedFounderThatStartsLate(t *testing.T) {
	forEachPeerRelease(t, func(t *testing.T, etcd string) {
		begin(t)
		c := harness.New(t, harness.Config{Size: 3, Binary: etcd})
		late := c.Members[2]
		c.Forget(late)
		put(t, c.Start().Client(), "k", "early")
		c.Members = append(c.Members, late)
		late.Binary = harness.ServerBinary()
		late.Start()
		require.Equal(t, "early", valueOf(t, late.Client(), "k"))
		c.Converge()
		late.Stop()
		late.Wipe()
		requireRefusesToStart(t, late, "has already been bootstrapped")
	})
}

// It founds outside etcd mode, and so makes entries that must never reach etcd's logs.
func TestMixedFounderThatStartsEarly(t *testing.T) {
	begin(t)
	c := harness.New(t, harness.Config{Size: 3, Binary: harness.ReferenceBinary()})
	early, swapped := c.Members[0], c.Members[1]
	early.Binary = harness.ServerBinary()
	early.Launch()
	early.WaitForLog("started Raft")
	c.Forget(early)
	c.Start()
	early.WaitForLog("that peer may be etcd")
	rest := mixed{c, t, harness.ReferenceBinary()}
	rest.toBulkhead(swapped)
	rest.lead(swapped)
	early.WaitReady()
	c.Members = append(c.Members, early)
	for _, m := range c.Members {
		putEventually(t, m.Client(), "k", m.Name)
	}
	c.Converge()
}

// Release 0.1.0 has no etcd mode, so its cluster needs no finish.
func TestMixedLastMemberJoinsASwappedCluster(t *testing.T) {
	begin(t)
	c := startEtcds(t, harness.ReferenceBinary(), harness.Config{Size: 3, Flags: []string{"--election-timeout=3000"}})
	last := c.Members[2]
	last.Stop()
	c.Forget(last)
	restartAs(c.Cluster, harness.ReleasedBinary())
	c.Members = append(c.Members, last)
	c.toBulkhead(last)
	require.NotContains(t, last.Log(), "etcd mode")
	putEventually(t, last.Client(), "k", "v")
	c.Converge()
}

func TestMixedMemberOnAnOlderCopyStops(t *testing.T) {
	begin(t)
	c := startEtcds(t, harness.ReferenceBinary(), harness.Config{Size: 3})
	leader, m := c.Members[0], c.Members[1]
	c.toBulkhead(leader, m)
	c.lead(leader)
	m.Stop()
	old := harness.TempDir(t) + "/old"
	replaceDir(t, old, m.DataDir)
	m.Start()
	c.lead(leader)
	putEach(t, m.Client(), "k", 20, "v")
	m.Stop()
	m.Start() // It tells the others how far its log reaches.
	m.Stop()
	c.Members[2].Stop()
	leader.Stop()
	replaceDir(t, m.DataDir, old)
	leader.Launch()
	requireRefusesToStart(t, m, "but its log ends at")
}

func TestMixedExportOfAMemberThatHasOnlyItsLog(t *testing.T) {
	forEachPeerRelease(t, func(t *testing.T, etcd string) {
		begin(t)
		c := startEtcds(t, etcd, harness.Config{Size: 3})
		put(t, c.Client(), "k", "v")
		m, _ := c.Announce(false)
		m.Binary = harness.ServerBinary()
		m.Start()
		m.Kill() // Its store is not written so soon.
		m.ExportTo(etcd)
		require.NoFileExists(t, m.DataDir+"/member/snap/db")
		m.Start()
		require.Equal(t, "v", valueOf(t, m.Client(), "k"))
		c.Converge()
	})
}

func TestMixedExportWithTheMemberDirOnAnotherDisk(t *testing.T) {
	t.Parallel()
	m := lone(t, harness.ReferenceBinary())
	// The data directory itself is what lies in memory, since there may be little room there.
	m.DataDir = must(os.MkdirTemp("/dev/shm", "interop"))(t)
	t.Cleanup(func() { os.RemoveAll(m.DataDir) })
	require.NoError(t, os.Symlink(harness.TempDir(t), m.DataDir+"/member"))
	m.Start()
	m.AwaitClusterVersion()
	m.Stop()
	m.Binary = harness.ServerBinary()
	m.Start()
	put(t, m.Client(), "k", "v")
	m.Stop()
	m.ExportTo(harness.ReferenceBinary())
	m.Start()
	require.Equal(t, "v", valueOf(t, m.Client(), "k"))
}

func TestMixedExportKilledAtEveryStep(t *testing.T) {
	t.Parallel()
	for _, walDir := range []string{"data/member/wal", "log"} {
		t.Run(filepath.Base(walDir), func(t *testing.T) {
			t.Parallel()
			m := lone(t, harness.ReferenceBinary())
			parent, kept := filepath.Dir(m.DataDir), harness.TempDir(t)+"/kept"
			wal := filepath.Join(parent, walDir)
			m.Flags = append(m.Flags, "--wal-dir="+wal)
			m.Start()
			m.AwaitClusterVersion()
			m.Kill()
			m.Binary = harness.ServerBinary()
			m.Start()
			put(t, m.Client(), "k", "v")
			m.Kill()
			require.NoError(t, os.RemoveAll(wal+"/etcd-wal"))
			require.NoError(t, os.RemoveAll(m.DataDir+"/member/run"))
			tryTool("cp", "-a", parent, kept).ok(t)

			export := []string{harness.CtlBinary(), "migration", "export", "--data-dir=" + m.DataDir, "--wal-dir=" + wal}
			seen := map[string]int{}
			// It syncs after each change that it makes.
			for step := 1; seen["finished"] == 0; step++ {
				require.NoError(t, os.RemoveAll(parent))
				tryTool("cp", "-a", kept, parent).ok(t)
				m.Binary = harness.ServerBinary()
				switch run := tryTool(tool(t, "strace"), append(straceSignalling("KILL", "fsync", step), export...)...); {
				case strings.Contains(run.out, "start etcd"):
					seen["finished"]++
				case exists(m.DataDir + "/proxy"):
					seen["committed"]++
					requireRefusesToStart(t, m, "an export that did not finish")
					if step%4 == 0 {
						requireEtcdRefuses(t, m)
					}
					m.ExportTo(harness.ReferenceBinary())
				case exists(m.DataDir + "/member/store"):
					seen["uncommitted"]++
					m.Start()
					m.Kill()
					m.ExportTo(harness.ReferenceBinary())
				}
				m.Binary = harness.ReferenceBinary()
				m.Start()
				require.Equal(t, "v", valueOf(t, m.Client(), "k"))
				m.Kill()
			}
			require.Greater(t, seen["committed"], 10)
			require.Greater(t, seen["uncommitted"], 2)
		})
	}
}

func TestMixedStatusAndFinish(t *testing.T) {
	ctx := begin(t)
	c := startEtcds(t, harness.ReferenceBinary(), harness.Config{Size: 3})
	ctl := ctlAt(t, c.Members[0].ClientURL)
	c.toBulkhead(c.Members[:2]...)
	require.Regexp(t, `(?s)Bulkhead .* m1\n.*Bulkhead .* m2\n.*etcd 3\.7\..* m3\nnext step: .*for m3`, ctl.ok("migration", "status"))
	require.Contains(t, ctl.run("doctor", "--window=1s").stdout, "`migration status`")
	for _, leader := range c.Members[1:] {
		c.lead(leader)
		require.Contains(t, ctl.run("migration", "finish").stderr, fmt.Sprintf("member %x runs etcd", c.Members[2].ID()))
	}
	require.Contains(t, ctl.run("downgrade", "enable", "3.6").stderr, "needs `bulkheadctl migration finish` first")
	c.toBulkhead(c.Members[2])
	require.Contains(t, ctl.ok("migration", "status"), "run `migration finish`")
	require.Contains(t, ctl.run("doctor", "--window=1s").stdout, "the migration from etcd is not finished")
	load := harness.StartLoad(t, c.Client())
	load.Advance(20)
	c.finish()
	load.Advance(20)
	require.Contains(t, ctl.ok("migration", "status"), "no migration is under way")
	requireDigestsAgree(t, c.Cluster)
	load.Verify(c.Cluster)
	lease := must(c.Client().Grant(ctx, 1))(t).ID
	put(t, c.Client(), "brief", "", clientv3.WithLease(lease))
	waitForCount(t, c.Client(), "brief", 0)

	m := c.Members[0]
	require.Contains(t, ctl.run("migration", "export", "--data-dir", m.DataDir).stderr, "in use")
	m.Stop()
	before := fileDigests(t, m.DataDir)
	require.Contains(t, ctl.run("migration", "export", "--data-dir", m.DataDir).stderr, "not in etcd mode")
	require.Equal(t, before, fileDigests(t, m.DataDir))
}
