package interop

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"

	"bulkhead/tests/interop/harness"
)

const (
	differsText      = "this member's data differs from the majority's"
	digestsAgreeText = "this member's data matches the majority's"
	installedText    = "installed a snapshot"
)

// requireDigestsAgree waits until each member has compared its whole state with the others'.
func requireDigestsAgree(t *testing.T, c *harness.Cluster) {
	t.Helper()
	for _, m := range c.Others() {
		harness.Eventually(t, m.Name+" to compare digests", func(context.Context) error {
			return expect(true, strings.Contains(m.Log(), digestsAgreeText) || strings.Contains(m.Log(), differsText))
		})
		require.NotContains(t, m.Log(), differsText)
		require.NotContains(t, m.Log(), "found data inconsistency")
	}
}

func releasedCtl() string {
	return filepath.Join(filepath.Dir(harness.ReleasedBinary()), "bulkheadctl")
}

func makeLeader(t *testing.T, c *harness.Cluster, m *harness.Member) {
	t.Helper()
	harness.Eventually(t, m.Name+" to lead", func(ctx context.Context) error {
		return errorOf(pb.NewMaintenanceClient(c.Leader().Conn()).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: m.ID()}))
	})
}

// fallBehind writes until a leader with patientFlags and a shortLog has cut what a member that is down needs next. It
// keeps those entries until the member has been silent for an election timeout.
func fallBehind(load *harness.Load) {
	for start := time.Now(); time.Since(start) < 5*time.Second; {
		load.Advance(50)
	}
	load.Advance(100)
}

func TestReleaseUpgradesOneMemberAtATimeAndBack(t *testing.T) {
	ctx := begin(t)
	older, newer := harness.ReleasedBinary(), harness.ServerBinary()
	c := harness.New(t, harness.Config{Size: 3, Binary: older, Flags: slices.Concat(shortLog, patientFlags)}).Start()
	writeHistory(ctx, t, c.Client())
	load := harness.StartLoad(t, c.Client())
	// restart brings m back as binary, by a snapshot from leader.
	restart := func(m *harness.Member, binary string, leader *harness.Member) {
		makeLeader(t, c, leader)
		m.Stop()
		if m.Binary == newer && binary == older {
			require.NoError(t, os.RemoveAll(storeDir(m))) // The way back.
		} else {
			fallBehind(load)
		}
		m.Binary = binary
		m.Start()
		m.WaitForLog(installedText)
		require.Equal(t, leader, c.Leader())
		load.Advance(50)
	}
	first, second, third := c.Members[0], c.Members[1], c.Members[2]
	restart(first, newer, second)
	restart(second, older, first)
	restart(second, newer, first)
	restart(third, newer, first)
	requireDigestsAgree(t, c)

	restart(first, older, second)
	restart(second, older, first)
	restart(third, older, first)
	load.Verify(c)
	requireSameState(t, c)

	for _, m := range c.Members { // Now each keeps the store that it has converted.
		m.Stop()
		m.Binary = newer
		m.Start()
	}
	requireDigestsAgree(t, c)
	load.Verify(c)
	requireSameState(t, c)
}

func TestReleaseRefusesAConvertedStoreAndRebuildsItFromAWholeLog(t *testing.T) {
	ctx := begin(t)
	m := lone(t, harness.ReleasedBinary())
	m.Start()
	writeHistory(ctx, t, m.Client())
	m.Stop()
	m.Binary = harness.ServerBinary()
	m.Start()
	put(t, m.Client(), "upgraded", "v")
	want := inventory(ctx, t, m)
	m.Stop()

	before := fileDigests(t, storeDir(m))
	m.Binary = harness.ReleasedBinary()
	requireRefusesToStart(t, m, "says that the store has format 2")
	require.Equal(t, before, fileDigests(t, storeDir(m)))

	require.NoError(t, os.RemoveAll(storeDir(m)))
	m.Start()
	require.Equal(t, want, inventory(ctx, t, m))
}

func TestReleaseRestoresALaterSnapshot(t *testing.T) {
	ctx := begin(t)
	m := lone(t, harness.ServerBinary())
	m.Start()
	writeHistory(ctx, t, m.Client())
	enableAuth(ctx, t, m)
	file := saveSnapshot(t, harness.CtlBinary(), m, "--user=root:"+rootPassword)
	c := harness.New(t, harness.Config{Size: 3, Binary: harness.ReleasedBinary()})
	for _, each := range c.Members {
		tryTool(releasedCtl(), restoreArgs(file, each, c.Members...)...).ok(t)
		each.Launch()
	}
	want := inventory(ctx, t, m)
	for _, each := range c.Members {
		each.WaitReady()
		require.Equal(t, want, inventory(ctx, t, each))
	}
}

func TestReleaseKeepsTheRevisionOfALaterRestore(t *testing.T) {
	t.Parallel()
	source := harness.Single(t)
	put(t, source.Client(), "k", "saved")
	file := saveSnapshot(t, harness.CtlBinary(), source)
	c := harness.New(t, harness.Config{Size: 3})
	for _, m := range c.Members {
		tryTool(harness.CtlBinary(), restoreArgs(file, m, c.Members...)...).ok(t)
	}
	revision := putEventually(t, c.Start().Client(), "k", "restored")
	m := c.Follower()
	m.Kill()
	require.NoError(t, os.RemoveAll(storeDir(m)))
	m.Binary = harness.ReleasedBinary()
	m.Start()
	require.Equal(t, revision, get(t, m.Client(), "k").Kvs[0].ModRevision)
	c.Converge()
}

// The Debian package reloads, and that must do no harm until the member is restarted.
func TestReleaseKeepsItsProcessesThroughAReload(t *testing.T) {
	t.Parallel()
	installAll := func(m *installed, server string) {
		for _, component := range upgradeOrder {
			m.install(component, filepath.Join(filepath.Dir(server), programOf(component)))
		}
	}
	c, members := startInstalled(t, harness.Config{Size: 3, Flags: slices.Concat(shortLog, patientFlags), Partitionable: true},
		func(m *installed) { installAll(m, harness.ReleasedBinary()) })
	reload := func(m *installed, server string) {
		pids := map[string]int{}
		for _, component := range upgradeOrder {
			pids[component] = m.process(component).Pid
		}
		installAll(m, server)
		refusal := m.fails("reload")
		for _, component := range upgradeOrder {
			require.Regexp(t, component+` stays at [^;]*: its (ring protocol|store format) is \d and the running one's is \d`, refusal)
			require.Equal(t, pids[component], m.process(component).Pid)
		}
		m.succeeds("component", "restart", "wal")
	}
	strict := startStrictLoad(t, members...)
	for _, m := range members {
		reload(m, harness.ServerBinary())
		strict.advance()
	}
	strict.finish()

	// A restart takes the new files. A member that still runs the old ones must be sent format 1.
	m := members[0]
	leader := members[1]
	leader.Stop()
	leader.Start()
	leader.ExpectExit()
	leader.WaitForLog(convertedText)
	require.Equal(t, []string{"member"}, namesIn(t, leader.DataDir))
	makeLeader(t, c, leader.Member)
	load := harness.StartLoad(t, leader.Client())
	c.Isolate(m.Member)
	fallBehind(load)
	c.Heal()
	m.WaitForLog(installedText)
	load.Verify(c)

	reload(leader, harness.ReleasedBinary())
	putEventually(t, leader.Client(), "k", "v")
}

func TestReleaseThatAdoptedSaltedPasswordsIsSafeOnceUpgraded(t *testing.T) {
	ctx := begin(t)
	c := oldEtcdWithAuth(ctx, t)
	restartAs(c, harness.ReleasedBinary())
	var tokens []context.Context // Each exists at one member only.
	for _, m := range c.Members {
		tokens = append(tokens, bareOn(m.Conn()).login(ctx, t, "alice"))
	}
	for _, m := range c.Members {
		m.Stop()
		m.Binary = harness.ServerBinary()
		m.Start()
	}
	for i, m := range c.Members {
		requireStatus(t, codes.Unauthenticated, invalidTokenText, bareOn(m.Conn()).write(tokens[i], "alice/stale"))
	}
	requireLoginsCountEverywhere(ctx, t, c)
	requireDigestsAgree(t, c)
}

// The release has both faults, so it stands for this build with their fixes taken out.
func TestReleaseThatDivergedIsFoundOutOnceUpgraded(t *testing.T) {
	t.Parallel()
	for name, diverge := range map[string]func(context.Context, *testing.T, *harness.Cluster) *harness.Member{
		"by a login": func(ctx context.Context, t *testing.T, c *harness.Cluster) *harness.Member {
			restartAs(c, harness.ReleasedBinary())
			b := bareOn(c.Members[1].Conn())
			require.NoError(t, b.write(b.login(ctx, t, "alice"), "alice/k"))
			return c.Members[1]
		},
		"by an entry of etcd's": func(ctx context.Context, t *testing.T, c *harness.Cluster) *harness.Member {
			behind := missLaxTxn(ctx, t, c)
			restartAs(c, harness.ReleasedBinary())
			return behind
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := begin(t)
			c := oldEtcdWithAuth(ctx, t)
			odd := diverge(ctx, t, c)
			restartAs(c, harness.ServerBinary())
			odd.WaitForLog(differsText)
			harness.Eventually(t, "it to refuse clients", func(ctx context.Context) error {
				return expect(true, strings.Contains(bareOn(odd.Conn()).readLocally(ctx, "alice/k").Error(), differsText))
			})
			for _, m := range c.Others(odd) {
				b := bareOn(m.Conn())
				require.NoError(t, b.write(b.login(ctx, t, "alice"), "alice/later"))
			}
			requireClientCarriesOn(ctx, t, c)
		})
	}
}
