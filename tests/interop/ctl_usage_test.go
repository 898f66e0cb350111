package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

type usageRow struct {
	Prefix       string
	Keys         int
	LiveBytes    int `json:"live_bytes"`
	HistoryBytes int `json:"history_bytes"`
}

type usageReport struct {
	Prefixes int
	Total    usageRow
	Largest  []usageRow
}

func decoded[T any](t testing.TB, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func TestCtlDuAddsUpAMemberAndItsSnapshotAlike(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	random := rand.New(rand.NewPCG(harness.Seed(t), 0))
	live, history := map[string]int{}, map[string]int{}
	for i := range 1500 {
		key := fmt.Sprintf("/r/%c/%d", 'a'+random.IntN(5), random.IntN(40))
		if i == 500 {
			must(m.Client().Compact(ctx, put(t, m.Client(), "flat", "")))(t)
			live["flat"] = len("flat")
			clear(history)
		}
		history[key] += live[key]
		if delete(live, key); random.IntN(4) == 0 {
			must(m.Client().Delete(ctx, key))(t)
			continue
		}
		value := strings.Repeat("v", random.IntN(3000))
		put(t, m.Client(), key, value)
		live[key] = len(key) + len(value)
	}
	want := func(prefix string) usageRow {
		row := usageRow{Prefix: prefix}
		for key, size := range live {
			if strings.HasPrefix(key, prefix) {
				row.Keys, row.LiveBytes = row.Keys+1, row.LiveBytes+size
			}
		}
		for key, size := range history {
			if strings.HasPrefix(key, prefix) {
				row.HistoryBytes += size
			}
		}
		return row
	}

	online := ctlAt(t, m.ClientURL).with("du")
	for _, du := range []commandLine{online, online.with("--snapshot", saveSnapshot(t, harness.CtlBinary(), m))} {
		whole := decoded[usageReport](t, du.ok("-wjson"))
		require.Equal(t, usageReport{2, want(""), []usageRow{want("/r/"), want("flat")}}, whole)
		some := decoded[usageReport](t, du.ok("-wjson", "/r", "--limit=3"))
		require.Equal(t, 5, some.Prefixes)
		require.Len(t, some.Largest, 3)
		all := decoded[usageReport](t, du.ok("-wjson", "--depth=2")).Largest
		require.Equal(t, all[:3], some.Largest)
		for i, row := range all {
			require.Equal(t, want(row.Prefix), row)
			require.True(t, i == 0 || all[i-1].LiveBytes+all[i-1].HistoryBytes >= row.LiveBytes+row.HistoryBytes)
		}
		require.Regexp(t, `(?s)^ +KEYS +LIVE +HISTORY  PREFIX\n.*  \(4 more\)\n.*  \(total\)\n$`, du.ok("/r/", "--limit=1"))
		require.Contains(t, du.run("--depth=0").stderr, "at least 1")
	}
	put(t, m.Client(), "\x1b[2J\xff", "")
	require.Contains(t, online.ok(), `"\x1b[2J\xff"`)
}

type loadRow struct {
	Address, Prefix, User     string
	Requests, Bytes, Watchers int
}

func TestCtlTopNamesClientsAndPrefixesOnEveryFrontEnd(t *testing.T) {
	ctx := begin(t)
	m, b := singleWithAuth(ctx, t, "--frontends=3")
	as := func(user string) commandLine {
		return ctlAt(t, m.ClientURL).with("--user", user+":"+passwordOf(user))
	}
	for _, words := range [][]string{{"du"}, {"top", "--keys", "--once"}, {"archive", harness.TempDir(t)}} {
		require.Contains(t, as("alice").run(words...).stderr, "permission denied")
		require.Contains(t, ctlAt(t, m.ClientURL).run(words...).stderr, "user name is empty")
	}

	const connections, watchers = 6, 900
	alice, root := b.login(ctx, t, "alice"), b.login(ctx, t, "root")
	for range connections {
		conn := harness.Dial(t, m.ClientURL)
		watch := must(pb.NewWatchClient(conn).Watch(alice))(t)
		for i := range watchers {
			create := &pb.WatchCreateRequest{Key: fmt.Append(nil, "alice/watched/", i)}
			require.NoError(t, watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}))
			require.True(t, must(watch.Recv())(t).Created)
		}
	}
	// Root's reads have far more prefixes than a front end keeps.
	for range 2 {
		go func() {
			for ctx.Err() == nil {
				b.readLocally(alice, "alice/hot/k")
				b.readLocally(root, fmt.Sprint("cold", rand.Int()))
				b.readLocally(alice, "alice/hot/other")
			}
		}()
	}
	harness.Eventually(t, "a report", func(context.Context) error {
		view := decoded[struct{ Clients, Prefixes []loadRow }](t, as("root").ok("top", "--clients", "--keys", "--once", "-wjson", "--limit=10000"))
		require.Equal(t, "alice", view.Clients[0].User)
		require.Equal(t, connections*watchers, view.Clients[0].Watchers)
		require.Equal(t, "root", view.Clients[1].User)
		require.Less(t, len(view.Prefixes), 3*2048)
		for _, row := range view.Prefixes {
			if row.Prefix == "alice/watched/" {
				require.Equal(t, connections*watchers, row.Watchers)
				return expect("alice/hot/", view.Prefixes[0].Prefix)
			}
		}
		return fmt.Errorf("no row has the watchers: %v", view.Prefixes[:2])
	})
	require.Regexp(t, `WATCHERS  PREFIX\n.* 5400  alice/watched/\n`, as("root").ok("top", "--keys", "--once", "--sort=watchers"))
}

func TestCtlReplacesAMember(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	old := c.Leader()
	others := c.Others(old)
	id := fmt.Sprintf("%x", old.ID())
	ctl := ctlAt(t, old.ClientURL).with("--command-timeout=5s", "member", "replace")
	others[0].Kill()
	require.Regexp(t, "too few healthy voters.*nothing has been changed", ctl.run(id).stderr)
	others[0].Start()
	require.Contains(t, ctl.run(id, "--peer-urls", others[1].PeerURL).stderr, "has that name or peer URL")
	require.Contains(t, ctl.run(id, "--peer-urls", harness.URL(t)+", "+others[1].PeerURL).stderr, "has that name or peer URL")
	require.Len(t, must(old.Client().MemberList(ctx))(t).Members, 3)

	load := harness.StartLoad(t, harness.ClientOf(t, others...))
	old.ExpectExit()
	var settings []string
	for line := range strings.Lines(ctl.with("--command-timeout=60s").ok(id)) {
		if name, value, found := strings.Cut(strings.TrimSpace(line), "="); found {
			flag := strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(name, "ETCD_"), "_", "-"))
			settings = append(settings, "--"+flag+"="+strings.Trim(value, `"`))
		}
	}
	require.Len(t, settings, 4)
	old.Wait()
	old.Wipe()
	old.Flags = append(old.Flags[:len(old.Flags):len(old.Flags)], settings...)
	old.Start()
	harness.Eventually(t, "the promotion", func(ctx context.Context) error { return errorOf(old.Client().Put(ctx, "k", "v")) })
	for _, member := range must(old.Client().MemberList(ctx, clientv3.WithSerializable()))(t).Members {
		require.False(t, member.IsLearner)
		require.NotEqual(t, id, fmt.Sprintf("%x", member.ID))
	}
	load.Stop()
	load.Verify(c)

	lone := harness.Single(t)
	require.Contains(t, ctlAt(t, lone.ClientURL).run("member", "replace", fmt.Sprintf("%x", lone.ID())).stderr, "only voter")
	require.Contains(t, ctlAt(t, lone.ClientURL).run("member", "add", "x", "--auto-promote").stderr, "needs --learner")
}
