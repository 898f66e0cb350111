package interop

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

const rebuiltText = "rebuilt the store, which matches the majority's"

// withDamagedValue stops the member, and damages a block that it reads only when asked for the key "large".
func withDamagedValue(m *harness.Member) {
	m.Stop()
	m.Damage(0.5, m.StoreFiles("*.blob")...)
}

func putLargeValue(t *testing.T, m *harness.Member) string {
	var value strings.Builder
	for value.Len() < 200_000 {
		value.WriteString(rand.Text())
	}
	put(t, m.Client(), "large", value.String())
	return value.String()
}

func askForLargeValue(ctx context.Context, m *harness.Member) error {
	return errorOf(pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: []byte("large")}))
}

func TestMendingRebuildsADamagedStoreOnceAMajorityIsBack(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3, "--snapshot-count=20", "--snapshot-catchup-entries=5")
	leader := c.Leader()
	victim, absent := c.Others(leader)[0], c.Others(leader)[1]
	value := putLargeValue(t, leader)
	putMany(t, leader.Client(), "k", 100, "v")
	c.Converge()
	id := victim.ID()
	withDamagedValue(victim)
	victim.Start()
	absent.Kill()

	victim.ExpectExit()
	require.ErrorContains(t, askForLargeValue(ctx, victim), "or is damaged")
	victim.WaitForLog("waiting for a healthy majority")
	putEventually(t, leader.Client(), "it", "still votes")
	doctorOf(t, leader, victim).with("--command-timeout=3s").finds(5, "critical stores .*until it has rebuilt")
	require.Equal(t, 503, httpGet(t, victim.ClientURL+"/readyz").status)
	require.NoDirExists(t, victim.SetAsideDir())

	absent.Start()
	victim.WaitForLog(rebuiltText)
	require.Equal(t, value, valueOf(t, victim.Client(), "large"))
	require.Equal(t, id, victim.ID())
	require.FileExists(t, victim.SetAsideDir()+"/REASON")
	c.Converge()
	doctorOf(t, leader).finds(1, "warning stores "+victim.Name+" has rebuilt")

	// A second fault stops it, until an operator has looked.
	withDamagedValue(victim)
	victim.Start()
	victim.ExpectExit()
	require.Error(t, askForLargeValue(ctx, victim))
	require.Equal(t, 1, victim.Wait().ExitCode())
	require.Contains(t, victim.Log(), "rebuilt once already this week")
	require.NoError(t, os.RemoveAll(victim.SetAsideDir()))
	victim.Damage(0.5, victim.StoreFiles("MANIFEST-*")...)
	victim.Start()
	victim.WaitForLog(rebuiltText)
	require.Equal(t, value, valueOf(t, victim.Client(), "large"))
}

func TestMendingLeavesALoneMembersFilesAlone(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	value := putLargeValue(t, m)
	withDamagedValue(m)
	m.Start()
	m.ExpectExit()
	require.Error(t, askForLargeValue(ctx, m))
	require.Equal(t, 1, m.Wait().ExitCode())
	require.Regexp(t, `the member cannot go on.*store/db-1 is damaged.*no majority can exist without it`, m.Log())
	m.Damage(0.5, m.StoreFiles("*.blob")...) // The same byte again, which repairs it.
	m.Start()
	require.Equal(t, value, valueOf(t, m.Client(), "large"))
}

func TestMendingKeepsTheOldStoreUntilTheNewOneIsWhole(t *testing.T) {
	begin(t)
	c := harness.Start(t, 3, quicklyCutLog...)
	m := c.Members[0]
	putEach(t, m.Client(), "k", 200, "v")
	for _, each := range c.Members {
		each.Stop()
	}
	store := filepath.Dir(m.SetAsideDir())
	require.NoError(t, os.WriteFile(store+"/MENDING", []byte("condemned\na test"), 0o600))
	m.Launch()
	m.WaitForLog("set the store aside")
	m.Kill()
	longAgo := time.Now().AddDate(0, -1, 0)
	require.NoError(t, os.Chtimes(m.SetAsideDir()+"/REASON", longAgo, longAgo))
	m.Launch()
	m.WaitForLog("still rebuilding")
	m.Stop()

	// The others never come back, so the operator follows docs/repair.md.
	for _, path := range append(must(filepath.Glob(store+"/db-*"))(t), store+"/MENDING") {
		require.NoError(t, os.RemoveAll(path))
	}
	require.NoError(t, os.Rename(m.SetAsideDir(), store+"/db-1"))
	m.Flags = append(slices.Clone(m.Flags), "--force-new-cluster")
	m.Start()
	require.EqualValues(t, 200, get(t, m.Client(), "k", clientv3.WithPrefix()).Count)
}
