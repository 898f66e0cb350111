package interop

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

// requireToldToListAgain checks what becomes of a watcher that has seen this revision elsewhere.
func requireToldToListAgain(ctx context.Context, t *testing.T, m *harness.Member, seen int64) {
	t.Helper()
	require.Greater(t, put(t, m.Client(), "k", "restored"), seen)
	response := receive(t, m.Client().Watch(ctx, "k", clientv3.WithRev(seen+1)))
	require.ErrorIs(t, response.Err(), rpctypes.ErrCompacted)
}

func TestBackupRestoreReusesNoRevision(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	put(t, m.Client(), "k", "saved")
	file := saveSnapshot(t, harness.CtlBinary(), m)
	first := file
	// Each restore must also pass all that the last has served, though its snapshot is of a restored cluster.
	for round := range 3 {
		if round == 1 {
			file = saveSnapshot(t, harness.CtlBinary(), m)
		}
		saved := map[bool]string{true: "saved", false: "restored"}[round == 0]
		putMany(t, m.Client(), "lost/", 10, "v")
		seen := put(t, m.Client(), "k", "lost")
		c := harness.New(t, harness.Config{Size: 3})
		for _, each := range c.Members {
			tryTool(harness.CtlBinary(), restoreArgs(file, each, c.Members...)...).ok(t)
		}
		m = c.Start().Follower()
		require.Equal(t, saved, valueOf(t, m.Client(), "k"))
		requireToldToListAgain(ctx, t, m, seen)
		requireDigestsAgree(t, c)
	}
	// etcd takes a snapshot of the result for the same data.
	again := startRestored(t, harness.EtcdTool("etcdutl"), saveSnapshot(t, harness.CtlBinary(), m), harness.ReferenceBinary())
	require.Equal(t, must(m.Client().HashKV(ctx, m.ClientURL, 0))(t).Hash, must(again.Client().HashKV(ctx, again.ClientURL, 0))(t).Hash)
	for flag, want := range map[string]int64{keepHistory: 2, "--mark-compacted=false": 2, "--bump-revision=5": 7} {
		m = startRestored(t, harness.CtlBinary(), first, harness.ServerBinary(), flag)
		require.Equal(t, want, get(t, m.Client(), "k").Header.Revision, flag)
	}
}

func TestBackupRestoredAgainOneMemberAtATime(t *testing.T) {
	t.Parallel()
	source := harness.Single(t)
	put(t, source.Client(), "k", "saved")
	file := saveSnapshot(t, harness.CtlBinary(), source)
	c := harness.New(t, harness.Config{Size: 3})
	restore := func(members ...*harness.Member) {
		for _, m := range members {
			m.Wipe()
			tryTool(harness.CtlBinary(), restoreArgs(file, m, c.Members...)...).ok(t)
		}
	}
	restore(c.Members...)
	put(t, c.Start().Client(), "k", "lost")

	early, others := c.Members[0], c.Members[1:]
	early.Stop()
	restore(early)
	for range 3 {
		requireRefusesToStart(t, early, "stop and restore that member too")
	}
	for _, m := range others {
		m.Stop()
	}
	restore(others...)
	for _, m := range c.Start().Members {
		require.Equal(t, "saved", valueOf(t, m.Client(), "k"))
	}
}

func TestBackupOnlyMembersRestoredAlikeFormACluster(t *testing.T) {
	t.Parallel()
	// Two snapshots that differ in nothing but one value.
	var files []string
	for _, value := range []string{"ours", "else"} {
		source := harness.Single(t)
		put(t, source.Client(), "k", value)
		files = append(files, saveSnapshot(t, harness.CtlBinary(), source))
	}
	ctl, etcdutl := harness.CtlBinary(), harness.EtcdTool("etcdutl")
	likeOurs := []string{"--bump-revision=1000000000", "--mark-compacted"}
	for name, odd := range map[string]struct {
		program, file string
		flags         []string
	}{
		"another file":              {ctl, files[1], likeOurs},
		"the clock's bump":          {ctl, files[0], nil},
		"another bump":              {ctl, files[0], []string{"--bump-revision=7", "--mark-compacted"}},
		"etcdutl with no bump":      {etcdutl, files[0], nil},
		"etcdutl with another file": {etcdutl, files[1], likeOurs},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := begin(t)
			c := harness.New(t, harness.Config{Size: 3})
			ours, theirs, outsider := c.Members[0], c.Members[1], c.Members[2]
			tryTool(ctl, append(restoreArgs(files[0], ours, c.Members...), likeOurs...)...).ok(t)
			tryTool(etcdutl, append(restoreArgs(files[0], theirs, c.Members...), likeOurs...)...).ok(t)
			tryTool(odd.program, append(restoreArgs(odd.file, outsider, c.Members...), odd.flags...)...).ok(t)
			for _, m := range c.Members {
				m.Launch()
			}
			for _, m := range c.Members {
				waitForLine(t, m, "cluster ID mismatch", "same snapshot")
			}
			ours.WaitReady()
			theirs.WaitReady()
			putEventually(t, ours.Client(), "other", "v")
			require.Equal(t, "ours", valueOf(t, theirs.Client(), "k"))
			requireToldToListAgain(ctx, t, ours, 100)
			require.Zero(t, linesWith(outsider, "ready to serve client requests"))
		})
	}
}
