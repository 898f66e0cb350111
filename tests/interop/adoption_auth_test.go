package interop

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

// oldEtcdWithAuth starts three members of etcd 3.4, each of which salts the passwords by itself.
func oldEtcdWithAuth(ctx context.Context, t *testing.T) *harness.Cluster {
	c := harness.New(t, harness.Config{Size: 3, Binary: etcdReleases()["old"], Flags: []string{cheapHashes}}).Start()
	bareOn(c.Leader().Conn()).enableAuth(ctx, t)
	for _, m := range c.Members {
		harness.Eventually(t, m.Name+" to require a user", func(ctx context.Context) error {
			return expect(true, bareOn(m.Conn()).readLocally(ctx, "alice/k") != nil)
		})
	}
	return c
}

// restartAs stops every member, and then starts them all with another binary.
func restartAs(c *harness.Cluster, binary string) {
	for _, m := range c.Others() {
		m.Stop()
	}
	for _, m := range c.Members {
		m.Binary = binary
		m.Launch()
	}
	for _, m := range c.Members {
		m.WaitReady()
	}
}

// valuesAt reads a key at each member, linearizably.
func valuesAt(ctx context.Context, t *testing.T, c *harness.Cluster, key string) (values []string) {
	for _, m := range c.Members {
		b := bareOn(m.Conn())
		value := ""
		for _, kv := range must(b.Range(b.login(ctx, t, "root"), &pb.RangeRequest{Key: []byte(key)}))(t).Kvs {
			value = string(kv.Value)
		}
		values = append(values, value)
	}
	return values
}

func requireLoginsCountEverywhere(ctx context.Context, t *testing.T, c *harness.Cluster) {
	t.Helper()
	for _, m := range c.Members {
		b := bareOn(m.Conn())
		must(b.Put(b.login(ctx, t, "alice"), &pb.PutRequest{Key: []byte("alice/k"), Value: []byte(m.Name)}))(t)
		require.Equal(t, []string{m.Name, m.Name, m.Name}, valuesAt(ctx, t, c, "alice/k"))
	}
}

func TestAdoptionOfPasswordsThatEachMemberSalted(t *testing.T) {
	ctx := begin(t)
	c := oldEtcdWithAuth(ctx, t)
	restartAs(c, harness.ServerBinary())
	requireLoginsCountEverywhere(ctx, t, c)
	requireDigestsAgree(t, c)
}

// missLaxTxn has a user who may only write commit a put with prev_kv, which later releases of etcd refuse, while
// the member that it returns is down.
func missLaxTxn(ctx context.Context, t *testing.T, c *harness.Cluster) *harness.Member {
	behind := c.Follower()
	b := bareOn(c.Leader().Conn())
	root := b.login(ctx, t, "root")
	b.addUser(root, t, "writer")
	b.permit(root, t, "writer", "drop/", authpb.Permission_WRITE)
	bareOn(behind.Conn()).token(ctx, t, "root") // It has now applied that.
	behind.Stop()
	put := &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte("drop/k"), Value: []byte("v"), PrevKv: true}}
	must(b.Txn(b.login(ctx, t, "writer"), &pb.TxnRequest{Success: []*pb.RequestOp{{Request: put}}}))(t)
	for _, m := range c.Others() {
		bareOn(m.Conn()).token(ctx, t, "root")
	}
	return behind
}

func TestAdoptionOfAnEntryThatLaterReleasesRefuse(t *testing.T) {
	t.Parallel()
	// The release sends the entry itself to the member that missed it, and this build sends the store.
	for name, others := range map[string]string{"all at once": harness.ServerBinary(), "after the release": harness.ReleasedBinary()} {
		t.Run(name, func(t *testing.T) {
			ctx := begin(t)
			c := oldEtcdWithAuth(ctx, t)
			behind := missLaxTxn(ctx, t, c)
			c.Forget(behind)
			restartAs(c, others)
			c.Members = append(c.Members, behind)
			restartAs(c, harness.ServerBinary())
			require.Equal(t, []string{"v", "v", "v"}, valuesAt(ctx, t, c, "drop/k"))
			requireDigestsAgree(t, c)
		})
	}
}

func TestAdoptionOfARefusedEntryFromTheRelease(t *testing.T) {
	ctx := begin(t)
	c := harness.New(t, harness.Config{Size: 3, Binary: harness.ReferenceBinary()}).Start()
	behind := c.Follower()
	put(t, behind.Client(), "k", "kept")
	behind.Stop()
	future := clientv3.OpGet("k", clientv3.WithRev(1000))
	require.Error(t, errorOf(c.Leader().Client().Txn(ctx).Then(future, clientv3.OpPut("k", "refused")).Commit()))
	c.Forget(behind)
	restartAs(c, harness.ReleasedBinary())
	c.Members = append(c.Members, behind)
	restartAs(c, harness.ServerBinary())
	require.Equal(t, "kept", valueOf(t, behind.Client(), "k"))
	requireDigestsAgree(t, c)
}

func TestAdoptionRefusesToDropV2KeysUnasked(t *testing.T) {
	t.Parallel()
	m := lone(t, etcdReleases()["old"], "--enable-v2=true")
	m.Start()
	put(t, m.Client(), "k", "v")
	tryTool("curl", "--noproxy", "*", "-sSf", "-XPUT", m.ClientURL+"/v2/keys/service/leader", "-dvalue=a").ok(t)
	m.Stop()
	m.Binary = harness.ServerBinary()
	requireRefusesToStart(t, m, "keys of the v2 API")
	m.Flags = append(m.Flags, "--v2-deprecation=write-only-drop-data")
	m.Start()
	require.Equal(t, "v", valueOf(t, m.Client(), "k"))
}
