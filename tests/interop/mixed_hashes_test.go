package interop

import (
	"bytes"
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

var hashChecks = map[string][]string{
	"periodic":   {"--corrupt-check-time=300ms"},
	"compaction": {"--feature-gates=CompactHashCheck=true", "--compact-hash-check-time=300ms"},
}

// tamper changes the value "honest" in the database of a stopped etcd member.
func tamper(t *testing.T, m *harness.Member) {
	db := must(bolt.Open(m.DataDir+"/member/snap/db", 0o600, nil))(t)
	defer db.Close()
	require.NoError(t, db.Update(func(tx *bolt.Tx) error {
		rows := tx.Bucket([]byte("key"))
		key, value := rows.Cursor().First()
		require.Contains(t, string(value), "honest")
		return rows.Put(bytes.Clone(key), bytes.Replace(value, []byte("honest"), []byte("forged"), 1))
	}))
}

func TestMixedHashChecksFindTheOtherProgramsFault(t *testing.T) {
	forEachPeerRelease(t, func(t *testing.T, etcd string) {
		for kind, passed := range map[string][2]string{
			"periodic":   {`"number-of-peers-checked":2`, `"members-compared":3`},
			"compaction": {"successfully checked hash on whole cluster", `"members-compared":3`},
		} {
			for i, program := range []string{"etcd", "Bulkhead"} {
				t.Run(kind+" by "+program, func(t *testing.T) {
					ctx := begin(t)
					c := startEtcds(t, etcd, harness.Config{Size: 3, Flags: hashChecks[kind]})
					leader, odd := c.Members[i], c.Members[1-i]
					put(t, c.Client(), "k", "honest")
					c.toBulkhead(c.Members[1])
					compact := func() {
						must(leader.Client().Compact(ctx, put(t, leader.Client(), "other", "v")))(t)
						put(t, leader.Client(), "other", "v") // At the compaction's revision, etcd shows only the compaction's hash.
					}
					c.lead(leader)
					before := len(leader.Log())
					compact()
					harness.Eventually(t, "a check of all members", func(context.Context) error {
						return expect(true, strings.Contains(leader.Log()[before:], passed[i]))
					})
					require.Empty(t, must(leader.Client().AlarmList(ctx))(t).Alarms)

					id, binary := odd.ID(), odd.Binary
					odd.Stop()
					if binary != etcd {
						odd.ExportTo(etcd)
					}
					tamper(t, odd)
					odd.Binary = binary
					odd.Launch()
					if kind == "compaction" {
						odd.WaitReady()
						compact()
					}
					harness.Eventually(t, "an alarm", func(ctx context.Context) error {
						list, err := leader.Client().AlarmList(ctx)
						if err != nil || len(list.Alarms) == 0 {
							return expect("an alarm", "none")
						}
						require.Equal(t, pb.AlarmType_CORRUPT, list.Alarms[0].Alarm)
						// Bulkhead names nobody if the third member's answer is late.
						require.Contains(t, []uint64{id, 0}, list.Alarms[0].MemberID)
						return nil
					})
				})
			}
		}
	})
}

func TestMixedInitialCheckStopsAMemberThatDiffers(t *testing.T) {
	forEachPeerRelease(t, func(t *testing.T, etcd string) {
		for program, binaries := range map[string][2]string{"etcd": {etcd, harness.ServerBinary()}, "Bulkhead": {harness.ServerBinary(), etcd}} {
			t.Run(program, func(t *testing.T) {
				begin(t)
				c := startEtcds(t, etcd, harness.Config{Size: 3, Flags: []string{"--feature-gates=InitialCorruptCheck=true", "--election-timeout=3000", "--snapshot-count=5"}})
				putEach(t, c.Client(), "k", 20, "honest") // Until its first snapshot, a starting 3.5 knows of no peer.
				if binaries[1] != etcd {
					c.toBulkhead(c.Members[1:]...)
				}
				c.Converge()
				m := c.Members[0]
				m.Stop()
				tamper(t, m)
				m.Binary = binaries[0]
				m.Launch()
				require.False(t, m.Wait().Success())
				require.Contains(t, m.Log(), "found data inconsistency with peers")
			})
		}
	})
}

// With two of three swapped, the digests differ and no majority can judge. That must not stop the cluster.
func TestMixedMemberThatDivergedUnderEtcdIsMended(t *testing.T) {
	ctx := begin(t)
	c := startEtcds(t, harness.ReferenceBinary(), harness.Config{Size: 3})
	put(t, c.Client(), "k", "honest")
	c.Converge()
	odd := c.Members[1]
	odd.Stop()
	tamper(t, odd)
	odd.Start()
	c.toBulkhead(c.Members[:2]...)
	c.lead(c.Members[0])
	c.Members[0].WaitForLog("the members that run Bulkhead have different data")
	require.Empty(t, must(c.Client().AlarmList(ctx))(t).Alarms)
	odd.ExpectExit()
	c.toBulkhead(c.Members[2])
	odd.WaitForLog("rebuilt the store")
	require.Equal(t, "honest", valueOf(t, odd.Client(), "k"))
}

// With no key at a revision, a compaction's hash there differs from any other, and the member has missed the compaction.
func TestMixedInitialCheckPassesOnAnEmptiedStore(t *testing.T) {
	ctx := begin(t)
	c := startEtcds(t, harness.ReferenceBinary(), harness.Config{Size: 3, Flags: []string{"--feature-gates=InitialCorruptCheck=true"}})
	// Each in turn has peers of only the other program, because etcd's own members fail each other here.
	for i, m := range []*harness.Member{c.Members[1], c.Members[0]} {
		c.toBulkhead(c.Members[i+1])
		client := c.Members[2].Client()
		c.lead(c.Members[2])
		must(client.Compact(ctx, put(t, client, "k", "v"), clientv3.WithCompactPhysical()))(t)
		revision := must(client.Delete(ctx, "k"))(t).Header.Revision
		c.Converge()
		m.Stop()
		for _, other := range c.Others() {
			other.Client().Compact(ctx, revision, clientv3.WithCompactPhysical())
			harness.Eventually(t, "the compaction", func(ctx context.Context) error {
				return expect(rpctypes.ErrCompacted, errorOf(other.Client().Get(ctx, "k", clientv3.WithRev(revision-1))))
			})
		}
		m.Start()
	}
}
