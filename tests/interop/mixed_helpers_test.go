package interop

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"bulkhead/tests/interop/harness"
)

// forEachPeerRelease runs a test beside etcd 3.7, and beside 3.5 and 3.6 if scripts/interop has built them.
func forEachPeerRelease(t *testing.T, test func(t *testing.T, etcd string)) {
	t.Parallel()
	for name, binary := range harness.PeerReleases() {
		t.Run(name, func(t *testing.T) { test(t, binary) })
	}
}

// mixed is a cluster that began as etcd's.
type mixed struct {
	*harness.Cluster
	t    *testing.T
	etcd string
}

// cutsLogOften makes a member that misses a few dozen entries need a snapshot.
var cutsLogOften = []string{"--snapshot-count=20", "--snapshot-catchup-entries=5"}

func startEtcds(t *testing.T, etcd string, config harness.Config) mixed {
	config.Binary = etcd
	config.Flags = append(harness.Spell(etcd, config.Flags...), cheapHashes)
	c := harness.New(t, config).Start()
	for _, m := range c.Members {
		m.AwaitClusterVersion()
	}
	return mixed{c, t, etcd}
}

// toBulkhead swaps the members one after another.
func (c mixed) toBulkhead(members ...*harness.Member) {
	for _, m := range members {
		m.Stop()
		m.Binary = harness.ServerBinary()
		m.Start()
		c.Leader()
	}
}

func (c mixed) toEtcd(members ...*harness.Member) {
	for _, m := range members {
		m.Stop()
		m.ExportTo(c.etcd)
		m.Start()
		c.Leader()
	}
}

func (c mixed) lead(m *harness.Member) {
	harness.Eventually(c.t, m.Name+" to lead", func(ctx context.Context) error {
		if leader := c.Leader(); leader != m {
			pb.NewMaintenanceClient(leader.Conn()).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: m.ID()})
		}
		return expect(m.Name, c.Leader().Name)
	})
}

// withEachLeader runs a step while etcd leads, and again while Bulkhead does. It needs m1 to be etcd, and m2 Bulkhead.
func (c mixed) withEachLeader(step func(leader *harness.Member)) {
	for _, leader := range c.Members[:2] {
		c.lead(leader)
		step(leader)
	}
}

func (c mixed) finish() {
	harness.Eventually(c.t, "the finish", func(context.Context) error {
		return expect("", ctlAt(c.t, c.Members[0].ClientURL).run("migration", "finish").stderr)
	})
}

func (c mixed) requireAllRunning() {
	require.Len(c.t, c.Others(), len(c.Members))
}
