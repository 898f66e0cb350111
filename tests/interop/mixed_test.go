package interop

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

func swapThereAndBack(t *testing.T, etcd string, config harness.Config) {
	ctx := begin(t)
	c := startEtcds(t, etcd, config)
	apart := c.Members[1]
	apart.Stop()
	wal := filepath.Join(harness.TempDir(t), "wal")
	require.NoError(t, os.Rename(apart.DataDir+"/member/wal", wal))
	apart.Flags = append(apart.Flags, "--wal-dir="+wal)
	apart.Start()
	client := c.Client()
	watch := client.Watch(ctx, "\x00", clientv3.WithFromKey(), clientv3.WithRev(2))
	renewedKey(ctx, t, client, "renewed", 10)
	load := harness.StartLoad(t, client)
	for _, swap := range []func(...*harness.Member){c.toBulkhead, c.toEtcd, c.toBulkhead} {
		for _, m := range c.Members {
			swap(m)
			load.Advance(30)
			c.lead(m)
			load.Advance(30)
		}
	}
	load.Verify(c.Cluster)
	last := put(t, client, "last", "v")
	for next := int64(2); next <= last; {
		response := receive(t, watch)
		require.NoError(t, response.Err())
		next = requireConsecutive(t, next, response.Events)
	}
	require.Len(t, get(t, client, "renewed").Kvs, 1)
}

func TestMixedSwapsThreeMembersThereAndBack(t *testing.T) {
	forEachPeerRelease(t, func(t *testing.T, etcd string) { swapThereAndBack(t, etcd, harness.Config{Size: 3}) })
}

func TestMixedSwapsFiveMembersOverTLS(t *testing.T) {
	forEachPeerRelease(t, func(t *testing.T, etcd string) {
		swapThereAndBack(t, etcd, harness.Config{Size: 5, CA: harness.NewCA(t, harness.Cert{}), Flags: cutsLogOften})
	})
}

func TestMixedExportKeepsWhatAKilledMemberAcknowledged(t *testing.T) {
	forEachPeerRelease(t, func(t *testing.T, etcd string) {
		begin(t)
		c := startEtcds(t, etcd, harness.Config{Size: 3})
		c.toBulkhead(c.Members...)
		load := harness.StartLoad(t, c.Client())
		load.Advance(200)
		c.Kill()
		for _, m := range c.Members {
			m.ExportTo(etcd)
		}
		c.Start()
		load.Advance(20)
		load.Verify(c.Cluster)
	})
}

func TestMixedLeases(t *testing.T) {
	forEachPeerRelease(t, func(t *testing.T, etcd string) {
		ctx := begin(t)
		c := startEtcds(t, etcd, harness.Config{Size: 3})
		c.toBulkhead(c.Members[1])
		c.withEachLeader(func(*harness.Member) {
			for _, m := range c.Members {
				client := m.Client()
				lease := must(client.Grant(ctx, 600))(t).ID
				put(t, client, "kept/"+m.Name, "", clientv3.WithLease(lease))
				require.EqualValues(t, 600, must(client.KeepAliveOnce(ctx, lease))(t).TTL)
				left := must(client.TimeToLive(ctx, lease, clientv3.WithAttachedKeys()))(t)
				require.InDelta(t, 600, left.TTL, 60)
				require.Equal(t, [][]byte{[]byte("kept/" + m.Name)}, left.Keys)
				must(client.Revoke(ctx, lease))(t)
				require.ErrorContains(t, errorOf(client.KeepAliveOnce(ctx, lease)), "lease not found")
				require.EqualValues(t, -1, must(client.TimeToLive(ctx, lease))(t).TTL)
				brief := must(client.Grant(ctx, 1))(t)
				require.EqualValues(t, 2, brief.TTL)
				put(t, client, "brief/"+m.Name, "", clientv3.WithLease(brief.ID))
			}
			waitForCount(t, c.Client(), "brief/", 0)
		})
		c.Converge()
	})
}

func TestMixedSnapshotsInBothDirections(t *testing.T) {
	forEachPeerRelease(t, func(t *testing.T, etcd string) {
		ctx := begin(t)
		c := startEtcds(t, etcd, harness.Config{Size: 3, Flags: cutsLogOften})
		c.toBulkhead(c.Members[1])
		writeHistory(ctx, t, c.Members[0].Client())
		c.withEachLeader(func(leader *harness.Member) {
			behind := c.Members[1-slices.Index(c.Members, leader)]
			harness.Eventually(t, "a snapshot", func(context.Context) error {
				behind.Stop()
				putEach(t, leader.Client(), "large/", 12, strings.Repeat("v", 500_000))
				putEach(t, leader.Client(), "small/", 200, "v")
				behind.Start()
				c.Converge()
				return expect(true, strings.Contains(behind.Log(), "installed a snapshot") || strings.Contains(behind.Log(), "applied snapshot"))
			})
			behind.Stop()
			behind.Start()
			put(t, behind.Client(), "after", "")
			require.Equal(t, inventory(ctx, t, leader), inventory(ctx, t, behind))
		})
	})
}

func TestMixedMembersJoinAndLeave(t *testing.T) {
	for name, flags := range map[string][]string{"by log": nil, "by snapshot": cutsLogOften} {
		t.Run(name, func(t *testing.T) {
			forEachPeerRelease(t, func(t *testing.T, etcd string) {
				begin(t)
				c := startEtcds(t, etcd, harness.Config{Size: 3, Flags: flags})
				putEach(t, c.Client(), "k", 100, "v")
				c.toBulkhead(c.Members[1])
				c.withEachLeader(func(leader *harness.Member) {
					for _, isBulkhead := range []bool{true, false} {
						// Through a member that runs the other program than the leader does.
						api := pb.NewClusterClient(c.Members[1-slices.Index(c.Members, leader)].Conn())
						m, id := c.Announce(true)
						if isBulkhead {
							m.Binary = harness.ServerBinary()
						}
						m.Start()
						harness.Eventually(t, "the promotion", func(ctx context.Context) error {
							return errorOf(api.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: id}))
						})
						putEventually(t, m.Client(), "by", m.Name)
						c.Converge()
						m.ExpectExit()
						harness.Eventually(t, "the removal", func(ctx context.Context) error {
							return errorOf(api.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: id}))
						})
						m.Wait()
						c.Forget(m)
						require.ErrorContains(t, errorOf(api.MemberRemove(t.Context(), &pb.MemberRemoveRequest{ID: id})), "member not found")
					}
				})
				c.requireAllRunning()
			})
		})
	}
}

func TestMixedAuth(t *testing.T) {
	forEachPeerRelease(t, func(t *testing.T, etcd string) {
		ctx := begin(t)
		c := startEtcds(t, etcd, harness.Config{Size: 3})
		c.toBulkhead(c.Members[1])
		theirs, ours := bareOn(c.Members[0].Conn()), bareOn(c.Members[1].Conn())
		write := func(ctx context.Context, b bare, key string, lease int64) error {
			return errorOf(b.Put(ctx, &pb.PutRequest{Key: []byte(key), Lease: lease}))
		}
		c.withEachLeader(func(leader *harness.Member) {
			if leader == c.Members[0] {
				ours.addUser(ctx, t, "bob")
				ours.permit(ctx, t, "bob", "bob/", authpb.Permission_READWRITE)
				ours.enableAuth(ctx, t)
			} else {
				must(theirs.AuthEnable(ctx, &pb.AuthEnableRequest{}))(t)
			}
			root := theirs.login(ctx, t, "root")
			leases := pb.NewLeaseClient(c.Members[1].Conn())
			secret := must(leases.LeaseGrant(root, &pb.LeaseGrantRequest{TTL: 600}))(t).ID
			require.NoError(t, write(root, ours, "secret", secret))
			for _, issuer := range []bare{theirs, ours} {
				alice := issuer.login(ctx, t, "alice")
				// etcd waits only for the entry before a token's own, and so refuses a token that it is about to apply.
				require.NoError(t, theirs.read(root, "secret"))
				for _, b := range []bare{theirs, ours} {
					require.NoError(t, write(alice, b, "alice/k", 0))
					requireDenied(t, write(alice, b, "bob/k", 0))
					require.ErrorContains(t, write(ctx, b, "alice/k", 0), "user name is empty")
				}
				requireDenied(t, errorOf(leases.LeaseTimeToLive(alice, &pb.LeaseTimeToLiveRequest{ID: secret, Keys: true})))
				// Before 3.7, etcd's other members would drop the range, and make the write.
				requireDenied(t, errorOf(ours.Txn(alice, &pb.TxnRequest{Success: []*pb.RequestOp{
					{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte("secret")}}},
					{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte("alice/never")}}},
				}})))
			}
			require.Error(t, errorOf(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: 600})))
			brief := must(leases.LeaseGrant(root, &pb.LeaseGrantRequest{TTL: 1}))(t).ID
			require.NoError(t, write(root, ours, "brief", brief))
			harness.Eventually(t, "an expiry", func(context.Context) error {
				return expect(int64(0), must(theirs.Range(root, &pb.RangeRequest{Key: []byte("brief")}))(t).Count)
			})
			ended := ours.login(ctx, t, "bob")
			require.NoError(t, write(ended, ours, "bob/k", 0))
			must(theirs.UserChangePassword(root, &pb.AuthUserChangePasswordRequest{Name: "bob", Password: passwordOf("bob")}))(t)
			require.ErrorContains(t, write(ended, ours, "bob/k", 0), "invalid auth token")
			must(ours.AuthDisable(root, &pb.AuthDisableRequest{}))(t)
		})
		c.Converge()
		require.Equal(t, inventory(ctx, t, c.Members[0]), inventory(ctx, t, c.Members[1]))
	})
}

func TestMixedPromotionWithAuth(t *testing.T) {
	forEachPeerRelease(t, func(t *testing.T, etcd string) {
		ctx := begin(t)
		c := startEtcds(t, etcd, harness.Config{Size: 3})
		c.toBulkhead(c.Members[1])
		c.withEachLeader(func(leader *harness.Member) {
			learner, id := c.Announce(true)
			learner.Start()
			through := c.Members[1-slices.Index(c.Members, leader)]
			b, api := bareOn(through.Conn()), pb.NewClusterClient(through.Conn())
			if leader == c.Members[0] {
				b.enableAuth(ctx, t)
			} else {
				must(b.AuthEnable(ctx, &pb.AuthEnableRequest{}))(t)
			}
			request := &pb.MemberPromoteRequest{ID: id}
			root := b.login(ctx, t, "root")
			requireDenied(t, errorOf(api.MemberPromote(b.login(ctx, t, "alice"), request)))
			harness.Eventually(t, "the promotion", func(context.Context) error { return errorOf(api.MemberPromote(root, request)) })
			must(b.AuthDisable(root, &pb.AuthDisableRequest{}))(t)
		})
	})
}

func TestMixedTokensDoNotOutliveARestart(t *testing.T) {
	ctx := begin(t)
	c := startEtcds(t, harness.ReferenceBinary(), harness.Config{Size: 3})
	m := c.Members[1]
	c.toBulkhead(m)
	c.lead(c.Members[0])
	b := bareOn(m.Conn())
	b.enableAuth(ctx, t)
	root := b.login(ctx, t, "root")
	require.NoError(t, b.write(root, "k"))
	m.Stop()
	m.Start()
	harness.Eventually(t, "a refusal", func(context.Context) error {
		err := b.write(root, "k")
		require.Error(t, err)
		return expect(true, strings.Contains(err.Error(), "invalid auth token"))
	})
	require.NoError(t, b.write(b.login(ctx, t, "root"), "k"))
}

func TestMixedForcedNewClusterStaysInEtcdMode(t *testing.T) {
	forEachPeerRelease(t, func(t *testing.T, etcd string) {
		begin(t)
		c := startEtcds(t, etcd, harness.Config{Size: 3})
		m := c.Members[0]
		c.toBulkhead(m)
		put(t, m.Client(), "k", "v")
		c.Kill()
		c.Members = c.Members[:1]
		flags := m.Flags
		m.Flags = append(slices.Clone(flags), "--force-new-cluster=true")
		m.Start()
		m.Flags = flags
		require.Equal(t, "v", valueOf(t, c.Grow(false).Client(), "k"))
		c.toEtcd(m)
		require.Len(t, listMembers(t, m), 2)
		c.Converge()
	})
}
