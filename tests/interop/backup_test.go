package interop

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"bulkhead/tests/interop/harness"
)

// fillForBackup gives a member something of everything that a snapshot holds.
func fillForBackup(ctx context.Context, t *testing.T, m *harness.Member) {
	m.Start()
	writeHistory(ctx, t, m.Client())
	enableAuth(ctx, t, m)
	must(pb.NewMaintenanceClient(signedIn(t, m, "root", rootPassword).ActiveConnection()).Alarm(ctx,
		&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: 7, Alarm: pb.AlarmType_NOSPACE}))(t)
}

func requireSameStatus(t *testing.T, file string) {
	t.Helper()
	for _, format := range []string{"simple", "json", "table", "fields"} {
		args := []string{"snapshot", "status", file, "-w", format}
		require.Equal(t, tryTool(harness.EtcdTool("etcdutl"), args...).ok(t), tryTool(harness.CtlBinary(), args...).ok(t))
	}
}

func boltRows(t testing.TB, file, bucket string) map[string]string {
	rows := map[string]string{}
	db := must(bolt.Open(file, 0, &bolt.Options{ReadOnly: true}))(t)
	defer db.Close()
	require.NoError(t, db.View(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte(bucket)).ForEach(func(key, value []byte) error {
			rows[string(key)] = string(value)
			return nil
		})
	}))
	return rows
}

func TestBackupToEtcd(t *testing.T) {
	ctx := begin(t)
	m := lone(t, harness.ServerBinary())
	fillForBackup(ctx, t, m)
	tryTool(harness.CtlBinary(), "--endpoints="+m.ClientURL, "--dial-timeout=1m", "--user=app:changed",
		"snapshot", "save", filepath.Join(harness.TempDir(t), "f")).refused(t, "permission denied")
	file := saveSnapshot(t, harness.EtcdTool("etcdctl"), m, "--user=root:"+rootPassword)
	requireSoundBolt(t, file)
	requireSameStatus(t, file)
	id := must(signedIn(t, m, "root", rootPassword).MemberList(ctx))(t).Members[0].ID
	require.JSONEq(t, fmt.Sprintf(`{"id": %d, "peerURLs": [%q], "name": "m1", "clientURLs": [%q]}`, id, m.PeerURL, m.ClientURL),
		boltRows(t, file, "members")[fmt.Sprintf("%x", id)])

	etcd := startRestored(t, harness.EtcdTool("etcdutl"), file, harness.ReferenceBinary())
	require.Equal(t, inventory(ctx, t, m), inventory(ctx, t, etcd))
	requirePasswordsKept(ctx, t, etcd)

	// Emptying the tree makes bbolt merge every node that we wrote.
	root := signedIn(t, etcd, "root", rootPassword)
	deleted := must(root.Delete(ctx, "\x00", clientv3.WithFromKey()))(t)
	must(root.Compact(ctx, deleted.Header.Revision, clientv3.WithCompactPhysical()))(t)
	etcd.Stop()
	requireSoundBolt(t, filepath.Join(etcd.DataDir, "member/snap/db"))
}

func TestBackupFromEtcd(t *testing.T) {
	t.Parallel()
	for name, binary := range etcdReleases() {
		t.Run(name, func(t *testing.T) {
			ctx := begin(t)
			etcd := lone(t, binary)
			fillForBackup(ctx, t, etcd)
			want := inventory(ctx, t, etcd)
			file := saveSnapshot(t, harness.CtlBinary(), etcd, "--user=root", "--password="+rootPassword)
			requireSameStatus(t, file)

			m := startRestored(t, harness.CtlBinary(), file, harness.ServerBinary(), keepHistory)
			require.Equal(t, want, inventory(ctx, t, m))
			requirePasswordsKept(ctx, t, m)
			again := saveSnapshot(t, harness.CtlBinary(), m, "--user=root:"+rootPassword)
			for _, bucket := range []string{"key", "lease", "alarm", "auth", "authRoles", "authUsers"} {
				require.Equal(t, boltRows(t, file, bucket), boltRows(t, again, bucket), bucket)
			}
			if name == "current" {
				etcd.Stop()
				database := filepath.Join(etcd.DataDir, "member/snap/db")
				requireSameStatus(t, database)
				m = startRestored(t, harness.CtlBinary(), database, harness.ServerBinary(), "--skip-hash-check", keepHistory)
				require.Equal(t, want, inventory(ctx, t, m))
			}
		})
	}
}

func TestBackupOfAnEmptyStore(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	file := saveSnapshot(t, harness.CtlBinary(), m)
	requireSoundBolt(t, file)
	requireSameStatus(t, file)
	for program, binary := range map[string]string{harness.CtlBinary(): harness.ServerBinary(), harness.EtcdTool("etcdutl"): harness.ReferenceBinary()} {
		restored := startRestored(t, program, file, binary, keepHistory)
		require.Equal(t, inventory(ctx, t, m), inventory(ctx, t, restored))
		require.EqualValues(t, 2, put(t, restored.Client(), "k", "v"))
	}
}

func TestBackupRestoresACluster(t *testing.T) {
	ctx := begin(t)
	old := harness.Single(t)
	writeHistory(ctx, t, old.Client())
	revision := put(t, old.Client(), "last", "v")
	file := saveSnapshot(t, harness.CtlBinary(), old)
	bump := []string{"--bump-revision=1000", "--mark-compacted"}

	// The ids that etcdutl gives the third must be those that the others expect.
	c := harness.New(t, harness.Config{Size: 3})
	walDir := "--wal-dir=" + filepath.Join(harness.TempDir(t), "log")
	c.Members[1].Flags = []string{walDir}
	for i, program := range []string{harness.CtlBinary(), harness.CtlBinary(), harness.EtcdTool("etcdutl")} {
		m := c.Members[i]
		tryTool(program, slices.Concat(restoreArgs(file, m, c.Members...), bump, m.Flags)...).ok(t)
	}
	c.Start()
	require.Len(t, listMembers(t, c.Members[0]), 3)
	requireSameState(t, c)

	etcd := startRestored(t, harness.EtcdTool("etcdutl"), file, harness.ReferenceBinary(), bump...)
	client := c.Client()
	require.ErrorIs(t, errorOf(client.Get(ctx, "last", clientv3.WithRev(revision))), rpctypes.ErrCompacted)
	require.Equal(t, revision+1000, receive(t, client.Watch(ctx, "last", clientv3.WithRev(revision+1))).CompactRevision)
	require.Contains(t, tryTool(harness.CtlBinary(), "snapshot", "status", saveSnapshot(t, harness.CtlBinary(), c.Members[0])).ok(t),
		fmt.Sprintf(", %d, ", revision+1000))
	require.Equal(t, revision+1001, put(t, client, "next", "v"))
	put(t, etcd.Client(), "next", "v")
	require.Equal(t, inventory(ctx, t, etcd), inventory(ctx, t, c.Members[0]))

	// The restored data is in no log, so a new member must be sent it.
	learner := c.Grow(true)
	require.Equal(t, boltRows(t, saveSnapshot(t, harness.CtlBinary(), etcd), "lease"), boltRows(t, saveSnapshot(t, harness.CtlBinary(), learner), "lease"))
	promote(t, c.Members[0], learner.ID())
	requireSameState(t, c)
}

// Faults in etcd have left keys that name a lease which no longer exists.
func TestBackupWithAKeyWhoseLeaseIsGone(t *testing.T) {
	ctx := begin(t)
	old := harness.Single(t)
	lease := must(old.Client().Grant(ctx, 3000))(t).ID
	put(t, old.Client(), "k", "v", clientv3.WithLease(lease))
	file := saveSnapshot(t, harness.CtlBinary(), old)
	db := must(bolt.Open(file, 0o600, nil))(t)
	require.NoError(t, db.Update(func(tx *bolt.Tx) error { return tx.DeleteBucket([]byte("lease")) }))
	require.NoError(t, db.Close())

	m := lone(t, harness.ServerBinary())
	tryTool(harness.CtlBinary(), append(restoreArgs(file, m), "--skip-hash-check")...).ok(t)
	tryTool(harness.CtlBinary(), "verify", "--data-dir", m.DataDir).ok(t)
	m.Start()
	client := m.Client()
	require.Empty(t, must(client.Leases(ctx))(t).Leases)
	require.Equal(t, "v", valueOf(t, client, "k"))

	must(pb.NewLeaseClient(m.Conn()).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: int64(lease), TTL: 3000}))(t)
	put(t, client, "k", "again", clientv3.WithLease(lease))
	must(client.Revoke(ctx, lease))(t)
	require.Zero(t, get(t, client, "k").Count)
}

func TestBackupIsOfOneMomentAndWaitsForItsClient(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	for i := range 20 {
		put(t, m.Client(), fmt.Sprint("k/", i), noise(200<<10))
	}
	want := inventory(ctx, t, m)
	// A fixed window, or gRPC would fetch it all ahead of us.
	conn := harness.Dial(t, m.ClientURL, grpc.WithInitialWindowSize(1<<16), grpc.WithInitialConnWindowSize(1<<20))
	stream := must(pb.NewMaintenanceClient(conn).Snapshot(ctx, &pb.SnapshotRequest{}))(t)
	response := must(stream.Recv())(t)
	content, size := response.Blob, len(response.Blob)+int(response.RemainingBytes)

	deleted := must(pb.NewKVClient(conn).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte("k/"), RangeEnd: []byte("k0")}))(t)
	must(m.Client().Compact(ctx, deleted.Header.Revision, clientv3.WithCompactPhysical()))(t)
	must(m.Client().Defragment(ctx, m.ClientURL))(t)

	for response.RemainingBytes > 0 {
		response = must(stream.Recv())(t)
		content = append(content, response.Blob...)
		require.EqualValues(t, size-len(content), response.RemainingBytes)
		require.Equal(t, "3.7.0", response.Version)
	}
	digest := sha256.Sum256(content)
	requireProto(t, &pb.SnapshotResponse{Blob: digest[:], Version: "3.7.0"}, must(stream.Recv())(t))
	require.Equal(t, io.EOF, errorOf(stream.Recv()))

	file := filepath.Join(harness.TempDir(t), "snapshot.db")
	require.NoError(t, os.WriteFile(file, append(content, digest[:]...), 0o600))
	require.Equal(t, want, inventory(ctx, t, startRestored(t, harness.CtlBinary(), file, harness.ServerBinary(), keepHistory)))
}

func TestBackupOverJSONAndAfterADowngrade(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	put(t, m.Client(), "k", "v")
	harness.Eventually(t, "the downgrade", func(ctx context.Context) error {
		return errorOf(m.Client().Downgrade(ctx, clientv3.DowngradeEnable, "3.6"))
	})
	var content []byte
	for line := range strings.Lines(post(t, m, "/v3/maintenance/snapshot", "{}")) {
		var message struct{ Result pb.SnapshotResponse }
		require.NoError(t, json.Unmarshal([]byte(strings.Replace(line, "remaining_bytes", "unread", 1)), &message))
		require.Equal(t, "3.6.0", message.Result.Version)
		content = append(content, message.Result.Blob...)
	}
	file := filepath.Join(harness.TempDir(t), "snapshot.db")
	require.NoError(t, os.WriteFile(file, content, 0o600))
	require.Equal(t, "3.6.0", boltRows(t, file, "meta")["storageVersion"])
	require.Equal(t, map[string]string{"clusterVersion": "3.6.0"}, boltRows(t, file, "cluster"))
	etcd := startRestored(t, harness.EtcdTool("etcdutl"), file, harness.ReferenceBinary())
	require.Equal(t, inventory(ctx, t, m), inventory(ctx, t, etcd))
}

func TestBackupRefusesBadFiles(t *testing.T) {
	t.Parallel()
	source := harness.Single(t)
	putMany(t, source.Client(), "k/", 50, strings.Repeat("v", 500))
	file := saveSnapshot(t, harness.CtlBinary(), source)
	good := must(os.ReadFile(file))(t)
	changed := func(offset int) []byte {
		content := slices.Clone(good)
		content[offset] ^= 0x40
		return content
	}
	edited := func(edit func(tx *bolt.Tx) error) []byte {
		require.NoError(t, os.WriteFile(file, good[:len(good)-sha256.Size], 0o600))
		db := must(bolt.Open(file, 0o600, nil))(t)
		require.NoError(t, db.Update(edit))
		require.NoError(t, db.Close())
		content := must(os.ReadFile(file))(t)
		digest := sha256.Sum256(content)
		return append(content, digest[:]...)
	}
	withRow := func(bucket, key, value string) []byte {
		return edited(func(tx *bolt.Tx) error { return tx.Bucket([]byte(bucket)).Put([]byte(key), []byte(value)) })
	}
	for _, bad := range []struct {
		content     []byte
		why         string
		flags       []string
		statusIsFor bool // `status` has no quarrel with it.
	}{
		{content: nil, why: "not a bbolt database"},
		{content: []byte(noise(50000)), why: "not a bbolt database"},
		{content: good[:len(good)/2], why: "is truncated"},
		{content: good[:len(good)/2], why: "is truncated", flags: []string{"--skip-hash-check"}},
		{content: good[:len(good)-1], why: "snapshot missing hash"},
		{content: good[:len(good)-sha256.Size], why: "snapshot missing hash", statusIsFor: true},
		{content: changed(bytes.Index(good, []byte("vvvv"))), why: "expected sha256"},
		{content: changed(bytes.Index(good, []byte("vvvv")) / 4096 * 4096), why: "is damaged: page", flags: []string{"--skip-hash-check"}},
		{content: withRow("key", "not a revision", "v"), why: `the row "not a revision" of the bucket "key"`},
		{content: withRow("meta", "storageVersion", "3.8.0"), why: "storage version 3.8.0", statusIsFor: true},
		{content: edited(func(tx *bolt.Tx) error { return tx.DeleteBucket([]byte("meta")) }), why: "not etcd's"},
	} {
		require.NoError(t, os.WriteFile(file, bad.content, 0o600))
		parent := harness.TempDir(t)
		tryTool(harness.CtlBinary(), append([]string{"snapshot", "restore", file, "--data-dir", parent + "/new/data", "--wal-dir", parent + "/new/log"},
			bad.flags...)...).refused(t, bad.why)
		require.Empty(t, must(os.ReadDir(parent))(t), bad.why)
		if status := tryTool(harness.CtlBinary(), append([]string{"snapshot", "status", file}, bad.flags...)...); !bad.statusIsFor {
			status.refused(t, bad.why)
		}
	}
}

func TestBackupRestoreHarmsNothing(t *testing.T) {
	t.Parallel()
	source := harness.Single(t)
	put(t, source.Client(), "k", "v")
	file := saveSnapshot(t, harness.CtlBinary(), source)
	m := lone(t, harness.ServerBinary())
	parent := filepath.Dir(m.DataDir)
	restore := func(flags ...string) toolRun {
		return tryTool(harness.CtlBinary(), append([]string{"snapshot", "restore", file, "--data-dir=" + m.DataDir}, flags...)...)
	}
	restore("--bump-revision=5", "--mark-compacted=false").refused(t, "--mark-compacted")
	restore(keepHistory, "--mark-compacted").refused(t, "--mark-compacted")
	restore("--bump-revision=9223372036854775807", "--mark-compacted").refused(t, "too large")
	restore("--name=other").refused(t, `couldn't find local name "other"`)
	restore("--initial-advertise-peer-urls=http://127.0.0.1:1").refused(t, "--initial-advertise-peer-urls")
	restore("--initial-cluster=default=http://localhost:2380,b=http://localhost:2380").refused(t, "duplicate URL")
	restore("--wal-dir="+source.DataDir+"/member/wal").refused(t, "not empty")
	require.Empty(t, must(os.ReadDir(parent))(t))
	tryTool(harness.CtlBinary(), restoreArgs(file, source)...).refused(t, "in use by another process")
	source.Stop()
	before := fileDigests(t, source.DataDir)
	tryTool(harness.CtlBinary(), restoreArgs(file, source)...).refused(t, "not empty")
	require.Equal(t, before, fileDigests(t, source.DataDir))

	m.Flags = append(m.Flags, "--wal-dir="+parent+"/log")
	args := append(restoreArgs(file, m), "--wal-dir="+parent+"/log")
	signalledAt := func(signal, call string, n int) toolRun {
		return tryTool(tool(t, "strace"), slices.Concat(straceSignalling(signal, call, n), []string{harness.CtlBinary()}, args)...)
	}
	require.EqualError(t, signalledAt("TERM", "wait4", 1).err, "signal: terminated")
	require.Empty(t, must(os.ReadDir(parent))(t))

	// Each attempt must also clear up after the one before, and is killed a step later.
	kills := 0
	for ; !exists(m.DataDir+"/member") && signalledAt("KILL", "fsync", kills+1).err != nil; kills++ {
		require.Less(t, kills, 100)
		if exists(m.DataDir+"/member.restoring") && kills%5 == 0 {
			requireRefusesToStart(t, m, "a restore that did not finish")
		}
	}
	require.Greater(t, kills, 15)
	m.Start()
	require.Equal(t, "v", valueOf(t, m.Client(), "k"))
}

func exists(path string) bool { return errorOf(os.Stat(path)) == nil }

// straceSignalling are the arguments that make strace signal a program as it begins its nth such call.
func straceSignalling(signal, call string, n int) []string {
	return []string{"-qq", "-o", os.DevNull, "-e", "trace=" + call, "-e", fmt.Sprintf("inject=%s:signal=%s:when=%d", call, signal, n)}
}

func TestBackupSaveOverTLS(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t, harness.Cert{CN: "ca"})
	m := harness.New(t, harness.Config{Size: 1, CA: ca}).Start().Members[0]
	pair, file := ca.Issue(harness.Cert{CN: "backup"}), filepath.Join(harness.TempDir(t), "snapshot.db")
	cmd := exec.Command(harness.CtlBinary(), "snapshot", "save", file, "--key", pair.KeyFile)
	cmd.Env = append(harness.Environ(), "ETCDCTL_API=3", "ETCDCTL_ENDPOINTS="+strings.TrimPrefix(m.ClientURL, "https://"), "ETCDCTL_DIAL_TIMEOUT=1m",
		"ETCDCTL_CACERT="+ca.CertFile, "ETCDCTL_CERT="+pair.CertFile, "ETCDCTL_KEY=the flag wins")
	require.Equal(t, "Snapshot saved at "+file+"\nServer version 3.7.0\n", string(must(cmd.Output())(t)))
	require.EqualValues(t, 0o600, must(os.Stat(file))(t).Mode())

	own := []string{"--cert=" + pair.CertFile, "--key=" + pair.KeyFile}
	saveSnapshot(t, harness.CtlBinary(), m, append(own, "--insecure-skip-tls-verify")...)
	save := func(flags ...string) toolRun {
		return tryTool(harness.CtlBinary(), slices.Concat([]string{"snapshot", "save", file, "--endpoints=" + m.ClientURL}, own, flags)...)
	}
	save("--dial-timeout=300ms").refused(t, "cannot connect to "+m.ClientURL)
	save("--endpoints="+m.ClientURL).refused(t, "one selected node")
}

// faultySnapshots sends a blob and then does something else than a server should.
type faultySnapshots struct {
	pb.UnimplementedMaintenanceServer
	then chan func(pb.Maintenance_SnapshotServer) error
}

func (f faultySnapshots) Snapshot(_ *pb.SnapshotRequest, stream pb.Maintenance_SnapshotServer) error {
	stream.Send(&pb.SnapshotResponse{Blob: make([]byte, 4096)})
	return (<-f.then)(stream)
}

func TestBackupSaveKeepsTheOldFileUnlessTheNewIsWhole(t *testing.T) {
	t.Parallel()
	faults := faultySnapshots{then: make(chan func(pb.Maintenance_SnapshotServer) error, 1)}
	server, dir := grpc.NewServer(), harness.TempDir(t)
	pb.RegisterMaintenanceServer(server, faults)
	go server.Serve(must(net.Listen("unix", dir+"/socket"))(t))
	defer server.Stop()
	file := dir + "/snapshot.db"
	require.NoError(t, os.WriteFile(file, []byte("yesterday's"), 0o600))
	args := []string{"snapshot", "save", file, "--endpoints=unix://" + dir + "/socket", "--dial-timeout=1m"}
	requireUntouched := func() {
		require.Equal(t, "yesterday's", string(must(os.ReadFile(file))(t)))
		require.NoFileExists(t, file+".part")
	}
	for why, fault := range map[string]func(pb.Maintenance_SnapshotServer) error{
		"server stopped": func(pb.Maintenance_SnapshotServer) error { return rpctypes.ErrGRPCStopped },
		"4096 bytes":     func(pb.Maintenance_SnapshotServer) error { return nil },
		"sha256": func(s pb.Maintenance_SnapshotServer) error {
			return s.Send(&pb.SnapshotResponse{Blob: make([]byte, 32)})
		},
	} {
		faults.then <- fault
		tryTool(harness.CtlBinary(), args...).refused(t, why)
		requireUntouched()
	}
	stalled := harness.Spawn(t, "bulkheadctl", exec.Command(harness.CtlBinary(), args...))
	stalled.WaitForLog("fetching the snapshot")
	tryTool(harness.CtlBinary(), args...).refused(t, "another process is saving")
	require.Equal(t, syscall.SIGTERM, stalled.Terminate().Sys().(syscall.WaitStatus).Signal())
	requireUntouched()
	faults.then <- func(pb.Maintenance_SnapshotServer) error { return nil }
}
