package interop

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"

	"bulkhead/tests/interop/harness"
)

const (
	differsText      = "this member's data differs from the majority's"
	digestsAgreeText = "this member's data matches the majority's"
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

func TestReleaseUpgradesOneMemberAtATimeAndBack(t *testing.T) {
	ctx := begin(t)
	flags := []string{"--snapshot-count=50", "--snapshot-catchup-entries=20"}
	c := harness.New(t, harness.Config{Size: 3, Binary: harness.ReleasedBinary(), Flags: flags}).Start()
	writeHistory(ctx, t, c.Client())
	load := harness.StartLoad(t, c.Client())
	roll := func(binary string) {
		for _, m := range c.Members {
			m.Stop()
			load.Advance(150) // It will need a snapshot, from either release.
			m.Binary = binary
			m.Start()
			// So that each release leads the other.
			harness.Eventually(t, m.Name+" to lead", func(ctx context.Context) error {
				return errorOf(pb.NewMaintenanceClient(c.Leader().Conn()).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: m.ID()}))
			})
			load.Advance(50)
		}
	}
	roll(harness.ServerBinary())
	requireDigestsAgree(t, c)
	roll(harness.ReleasedBinary())
	roll(harness.ServerBinary())
	requireDigestsAgree(t, c)
	load.Verify(c)
	requireSameState(t, c)
}

func TestReleaseKeepsTheRevisionOfALaterRestore(t *testing.T) {
	t.Parallel()
	m := harness.Single(t)
	put(t, m.Client(), "k", "saved")
	m = startRestored(t, harness.CtlBinary(), saveSnapshot(t, harness.CtlBinary(), m), harness.ServerBinary())
	revision := put(t, m.Client(), "k", "restored")
	m.Kill()
	m.Binary = harness.ReleasedBinary()
	m.Start()
	require.Equal(t, revision, get(t, m.Client(), "k").Kvs[0].ModRevision)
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
