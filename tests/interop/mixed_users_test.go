package interop

import (
	"context"
	"fmt"
	"maps"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"bulkhead/tests/interop/differential"
	"bulkhead/tests/interop/harness"
)

// replicatedRows is what a stopped etcd member must share with the others. They purge history at their own pace.
func replicatedRows(t *testing.T, m *harness.Member) map[string]map[string]string {
	file, rows := m.DataDir+"/member/snap/db", map[string]map[string]string{}
	for _, bucket := range []string{"key", "lease", "authUsers", "authRoles", "alarm"} {
		rows[bucket] = boltRows(t, file, bucket)
	}
	compacted := boltRows(t, file, "meta")["scheduledCompactRev"]
	maps.DeleteFunc(rows["key"], func(revision, _ string) bool { return compacted != "" && revision[:8] <= compacted[:8] })
	rows["marks"] = map[string]string{"compacted": compacted, "auth": boltRows(t, file, "auth")["authRevision"]}
	return rows
}

func TestMixedMembersApplyRandomRequestsAlike(t *testing.T) {
	forEachPeerRelease(t, func(t *testing.T, etcd string) {
		for _, withAuth := range []bool{false, true} {
			t.Run(fmt.Sprint("auth=", withAuth), func(t *testing.T) {
				ctx, seed := begin(t), differential.SeedFor(harness.Seed(t), withAuth)
				c := startEtcds(t, etcd, harness.Config{Size: 3, Flags: append([]string{"--unsafe-no-fsync"}, differential.LimitFlags...)})
				ours := c.Members[1]
				c.toBulkhead(ours)
				c.lead(c.Members[seed/2%2])
				through := c.Members
				if etcd != harness.ReferenceBinary() {
					through = []*harness.Member{ours} // Before 3.7, some requests to etcd make its own members differ.
				}
				require.Greater(t, len(differential.Spread(t, seed, 2500, through...)), 20)
				c.requireAllRunning()
				for _, m := range c.Members {
					// It fails, but only after a linearizable read, and needs no user.
					pb.NewAuthClient(m.Conn()).Authenticate(ctx, &pb.AuthenticateRequest{Name: "nobody"})
				}
				for _, m := range c.Members {
					m.Stop()
				}
				ours.ExportTo(etcd)
				require.Equal(t, replicatedRows(t, c.Members[0]), replicatedRows(t, ours))
			})
		}
	})
}

func TestMixedUnderPatroni(t *testing.T) {
	begin(t)
	c := startEtcds(t, harness.ReferenceBinary(), harness.Config{Size: 3})
	primary := startPatroni(t, c.Cluster, "first")
	primary.waitForRole("primary")
	startPatroni(t, c.Cluster, "second").waitForRole("replica")
	client := c.Client()
	held := get(t, client, "/service/shop/leader").Kvs[0]
	// Patroni must itself write, through whatever the members now run, before the next step.
	awaitPatroni := func() {
		const key = "/service/shop/members/first"
		harness.Eventually(t, "the deletion", func(ctx context.Context) error { return errorOf(client.Delete(ctx, key)) })
		waitForCount(t, client, key, 1)
	}
	for _, m := range c.Members {
		c.toBulkhead(m)
		awaitPatroni()
	}
	c.finish()
	awaitPatroni()
	requireProto(t, held, get(t, client, "/service/shop/leader").Kvs[0])
	primary.waitForSQL("SELECT timeline_id FROM pg_control_checkpoint()", "1")
	require.NotContains(t, primary.Log(), "demot")
}
