package interop

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

type keyChange struct {
	Revision            int64
	Change, Value, Time string
}

func historyOf(ctl commandLine, key string, flags ...string) (changes []keyChange) {
	for line := range strings.Lines(ctl.with(flags...).ok("history", key, "-wjson", "--values")) {
		changes = append(changes, decoded[keyChange](ctl.t, line))
	}
	return changes
}

func TestUndeletePutsBackOnlyWhatIsGone(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t, "--max-txn-ops=16")
	client, a := m.Client(), newArchiver(t, m)
	a.launch().WaitForLog("saved a base")
	alive, ended := must(client.Grant(ctx, 600))(t).ID, must(client.Grant(ctx, 600))(t).ID
	large := strings.Repeat("v", 1_400_000)
	created := put(t, client, "p/k", "first")
	changed := put(t, client, "p/k", "second")
	putEach(t, client, "p/many/", 300, "v")
	put(t, client, "p/large", large)
	put(t, client, "p/alive", "", clientv3.WithLease(alive))
	put(t, client, "p/ended", "", clientv3.WithLease(ended))
	put(t, client, "q", "outside")
	before := put(t, client, "p/taken", "old")
	rev := fmt.Sprint("--rev=", before)
	must(client.Delete(ctx, "p", clientv3.WithFromKey()))(t)
	must(client.Revoke(ctx, ended))(t)
	put(t, client, "p/taken", "new")
	want := []keyChange{{created, "create", "first", ""}, {changed, "put", "second", ""}, {before + 1, "delete", "", ""}}
	require.Equal(t, want, historyOf(a.commandLine, "p/k"))

	for _, input := range []string{"", "n\n"} {
		asked := a.commandLine
		asked.input = input
		outcome := asked.run("undelete", "p/", rev)
		require.Regexp(t, `(?s)p/alive\n.*283 more.*will put back 303 keys.*1 key: with the same lease.*1 key: left out.*1 key: left untouched`, outcome.stdout)
		require.Contains(t, outcome.stderr, "nothing has been changed")
	}
	require.EqualValues(t, 1, get(t, client, "p/", clientv3.WithPrefix()).Count)

	// A key that appears while the operator is reading is not overwritten either.
	asking := a.start("undelete", "p/", rev)
	asking.WaitForLog("Go ahead?")
	put(t, client, "p/k", "raced")
	asking.send("y")
	require.Zero(t, asking.Wait().ExitCode())
	require.Contains(t, asking.Log(), "put back 302 keys")
	require.Equal(t, []string{"raced", "new", large}, []string{valueOf(t, client, "p/k"), valueOf(t, client, "p/taken"), valueOf(t, client, "p/large")})
	require.EqualValues(t, alive, get(t, client, "p/alive").Kvs[0].Lease)
	require.EqualValues(t, 304, get(t, client, "p", clientv3.WithFromKey()).Count)
	require.Contains(t, a.ok("undelete", "p/", rev), "will put back 0 keys")

	must(client.Compact(ctx, put(t, client, "r", "")))(t)
	require.Contains(t, a.run("undelete", "p/", rev, "--yes").stderr, "give --archive")
	require.Len(t, historyOf(a.commandLine, "p/k"), 1)
	a.catchUp()
	archived := historyOf(a.commandLine, "p/k", "--archive", a.dir)
	require.Len(t, archived, 4)
	for i := range want {
		archived[i].Time = ""
	}
	require.Equal(t, want, archived[:3])
	require.Contains(t, a.ok("undelete", "", rev, "--yes", "--archive", a.dir, "--ended-leases=detach"), "1 key: with no lease")
	require.Zero(t, get(t, client, "p/ended").Kvs[0].Lease)
	require.Equal(t, "outside", valueOf(t, client, "q"))
}

func TestKubernetesGetsADeletedNamespacesObjectsBack(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 1)
	client, a := c.Client(), newArchiver(t, c.Members...)
	a.launch()
	k := startKubernetes(t, c.ClientURLs())
	k.run("", "create", "namespace", "shop")
	for i := range 10 {
		k.run(manifest("v1", "ConfigMap", fmt.Sprint("item-", i), "kept")+manifest("v1", "Secret", fmt.Sprint("item-", i), "kept"), "create", "--validate=false", "-f-")
	}
	list := []string{"get", "configmaps,secrets", `--output=jsonpath={range .items[*]}{.kind} {.metadata.name} {.metadata.uid} {.metadata.labels}{"\n"}{end}`}
	want := k.run("", list...)
	require.Equal(t, 20, strings.Count(want, "kept"))
	a.catchUp()
	k.run("", "delete", "configmaps,secrets", "--all", "--wait=false")
	require.Empty(t, k.run("", list...))
	client.Compact(ctx, put(t, client, "k", ""), clientv3.WithCompactPhysical()) // kube-apiserver may have been quicker.
	watch := k.watch("secrets")
	a.catchUp()

	changes := historyOf(a.commandLine, "/registry/configmaps/shop/item-0", "--archive", a.dir)
	require.Equal(t, "delete", changes[len(changes)-1].Change)
	rev := fmt.Sprint("--rev=", changes[len(changes)-1].Revision-1)
	for _, resource := range []string{"configmaps", "secrets"} {
		require.Contains(t, a.ok("undelete", "/registry/"+resource+"/shop/", rev, "--archive", a.dir, "--yes"), "put back 10 keys")
	}
	watch.WaitForLog("ADDED item-9 kept")
	harness.Eventually(t, "the objects", func(context.Context) error { return expect(want, k.run("", list...)) })
	k.run("", "label", "secrets", "item-3", "step=changed", "--overwrite")
}
