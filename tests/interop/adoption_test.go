package interop

import (
	"bytes"
	"context"
	"fmt"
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

// swapBinaries makes the members Bulkhead from their next start.
func swapBinaries(c *harness.Cluster) {
	for _, m := range c.Members {
		m.Binary = harness.ServerBinary()
	}
}

// requireSameState compares Hash, which covers leases, members and users as well as keys.
func requireSameState(t *testing.T, c *harness.Cluster) {
	t.Helper()
	var connections []pb.MaintenanceClient
	for _, m := range c.Others() {
		connections = append(connections, pb.NewMaintenanceClient(m.Conn()))
	}
	ctx := harness.Context(t) // A hash runs at a low priority, and may outlast one poll.
	harness.Eventually(t, "the members to have the same state", func(context.Context) error {
		hashes := map[uint32]bool{}
		for _, connection := range connections {
			response, err := connection.Hash(ctx, &pb.HashRequest{})
			if err != nil {
				return err
			}
			hashes[response.Hash] = true
		}
		return expect(1, len(hashes))
	})
}

func requireEtcdRefuses(t *testing.T, m *harness.Member) {
	t.Helper()
	defer func(binary string) { m.Binary = binary }(m.Binary)
	for _, m.Binary = range etcdReleases() {
		m.Launch()
		require.False(t, m.Wait().Success())
		require.Regexp(t, "oth member and proxy directories exist|member/snap.*: not a directory", m.Log())
	}
}

// trimEtcdLog drops the 64 MB of zeros that a stopped etcd has set aside, which would slow a test down.
func trimEtcdLog(t *testing.T, dir string) (newest string) {
	for _, path := range must(filepath.Glob(dir + "/*.*"))(t) {
		content := must(os.ReadFile(path))(t)
		size := len(content)
		for blank := make([]byte, 4096); size >= 8192 && bytes.Equal(content[size-4096:size], blank) && bytes.Equal(content[size-8192:size-4096], blank); {
			size -= 4096
		}
		require.NoError(t, os.Truncate(path, int64(size)))
		if filepath.Ext(path) == ".wal" {
			newest = path
		}
	}
	return newest
}

func replaceDir(t *testing.T, dir, from string) {
	require.NoError(t, os.RemoveAll(dir))
	require.NoError(t, os.CopyFS(dir, os.DirFS(from)))
}

func TestAdoptionOfAClusterKilledUnderLoad(t *testing.T) {
	t.Parallel()
	for name, binary := range etcdReleases() {
		t.Run(name, func(t *testing.T) {
			ctx := begin(t)
			c := harness.New(t, harness.Config{Size: 3, Binary: binary, Flags: []string{"--snapshot-count=40"}})
			walDir := filepath.Join(harness.TempDir(t), "log")
			c.Members[1].Flags = append(c.Members[1].Flags, "--wal-dir="+walDir)
			c.Start()
			client := c.Client()
			members, header := listMembers(t, c.Members[0]), c.Members[0].Status().Header
			watch := client.Watch(ctx, "\x00", clientv3.WithFromKey(), clientv3.WithRev(2))
			renewedKey(ctx, t, client, "renewed", 600)
			load := harness.StartLoad(t, client)
			load.Advance(100)
			c.Follower().Kill() // It will be behind the others.
			load.Advance(50)
			c.Leader()
			for _, m := range c.Others() {
				m.Pause()
			}
			for _, m := range c.Others() {
				m.Kill()
			}

			m := c.Members[1]
			trimEtcdLog(t, walDir)
			snap, log := fileDigests(t, m.DataDir+"/member/snap"), fileDigests(t, walDir)
			swapBinaries(c)
			c.Start()
			load.Advance(50)
			load.Verify(c)
			requireSameState(t, c)
			last := put(t, client, "last", "v")
			for next := int64(2); next <= last; {
				response := receive(t, watch)
				require.NoError(t, response.Err())
				next = requireConsecutive(t, next, response.Events)
			}
			now := c.Members[0].Status().Header
			require.Equal(t, []uint64{header.ClusterId, header.MemberId}, []uint64{now.ClusterId, now.MemberId})
			require.Greater(t, now.RaftTerm, header.RaftTerm)
			requireProto(t, &pb.MemberListResponse{Members: members}, &pb.MemberListResponse{Members: listMembers(t, m)})
			lease := clientv3.LeaseID(get(t, client, "renewed").Kvs[0].Lease)
			require.EqualValues(t, 600, must(client.KeepAliveOnce(ctx, lease))(t).TTL)

			m.Stop()
			requireEtcdRefuses(t, m)
			require.Equal(t, snap, fileDigests(t, m.DataDir+"/member/etcd-snap"))
			require.Equal(t, log, fileDigests(t, walDir+"/etcd-wal"))
			m.Start()
			c.Converge()
		})
	}
}

// One member finds everything in its database, and another has to replay it all from etcd's log.
func TestAdoptionFromTheLogEqualsThatFromTheDatabase(t *testing.T) {
	t.Parallel()
	for name, binary := range etcdReleases() {
		t.Run(name, func(t *testing.T) {
			ctx := begin(t)
			c := harness.New(t, harness.Config{Size: 2, Binary: binary, Flags: []string{"--bcrypt-cost=4", "--strict-reconfig-check=false"}}).Start()
			current, lagging := c.Members[0], c.Members[1]
			database := lagging.DataDir + "/member/snap/db"
			lagging.Stop()
			early := must(os.ReadFile(database))(t)
			c.Start()

			client := current.Client()
			putEventually(t, client, "first", "v")
			writeHistory(ctx, t, client)
			gone := must(client.MemberAddAsLearner(ctx, []string{harness.URL(t)}))(t).Member.ID
			require.Error(t, errorOf(client.MemberAddAsLearner(ctx, []string{harness.URL(t)})), "one learner is the limit")
			require.Error(t, errorOf(client.MemberAdd(ctx, []string{current.PeerURL})))
			must(client.MemberUpdate(ctx, gone, []string{harness.URL(t)}))(t)
			must(client.MemberRemove(ctx, gone))(t)
			joiner, id := c.Announce(true)
			joiner.Start()
			promote(t, current, id)
			enableAuth(ctx, t, current)
			root := signedIn(t, current, "root", rootPassword)
			must(root.AuthDisable(ctx))(t)
			members := listMembers(t, lagging)
			doomed := must(client.Grant(ctx, 8))(t).ID
			put(t, client, "doomed", "v", clientv3.WithLease(doomed))
			must(client.KeepAliveOnce(ctx, doomed))(t)
			revision := get(t, lagging.Client(), "doomed").Header.Revision
			want := get(t, client, "\x00", clientv3.WithFromKey(), clientv3.WithRev(revision)).Kvs
			hash := must(client.HashKV(ctx, current.ClientURL, revision))(t).Hash
			time.Sleep(200 * time.Millisecond) // Lets etcd save its database, though the test holds either way.
			c.Kill()
			require.NoError(t, os.WriteFile(database, early, 0o600))

			swapBinaries(c)
			c.Start()
			for _, m := range c.Members {
				got := get(t, m.Client(), "\x00", clientv3.WithFromKey(), clientv3.WithRev(revision)).Kvs
				requireProto(t, &pb.RangeResponse{Kvs: want}, &pb.RangeResponse{Kvs: got})
				require.Equal(t, hash, must(m.Client().HashKV(ctx, m.ClientURL, revision))(t).Hash)
				requireProto(t, &pb.MemberListResponse{Members: members}, &pb.MemberListResponse{Members: listMembers(t, m)})
			}
			if name == "current" { // Each etcd 3.4 salts a password by itself.
				requireSameState(t, c)
			}
			for _, m := range c.Members {
				waitForCount(t, m.Client(), "doomed", 0)
			}
			if name == "old" { // It dropped the deletions at its compaction's revision, which a replay keeps.
				must(client.Compact(ctx, revision-10))(t)
				c.Converge()
			}
			require.Equal(t, inventory(ctx, t, current), inventory(ctx, t, lagging))
			must(client.AuthEnable(ctx))(t)
			harness.Eventually(t, "auth to be on", func(ctx context.Context) error {
				return expect(true, must(lagging.Client().AuthStatus(ctx))(t).Enabled)
			})
			requirePasswordsKept(ctx, t, lagging)
		})
	}
}

func TestAdoptionOfEntriesThatWereNotCommitted(t *testing.T) {
	ctx := begin(t)
	c := harness.New(t, harness.Config{Size: 3, Binary: harness.ReferenceBinary()}).Start()
	leader := c.Leader()
	followers := c.Others(leader)
	put(t, leader.Client(), "committed", "v")
	for _, m := range followers {
		m.Kill()
	}
	go pb.NewKVClient(leader.Conn()).Put(ctx, &pb.PutRequest{Key: []byte("in doubt"), Value: []byte("v")})
	harness.Eventually(t, "the leader to log the put", func(context.Context) error {
		log := must(os.Open(leader.DataDir + "/member/wal/0000000000000000-0000000000000000.wal"))(t)
		defer log.Close()
		start := make([]byte, 1<<16)
		log.Read(start)
		return expect(true, bytes.Contains(start, []byte("in doubt")))
	})
	leader.Kill()
	swapBinaries(c)
	kept := harness.TempDir(t)
	for _, m := range c.Members {
		trimEtcdLog(t, m.DataDir+"/member/wal")
		replaceDir(t, kept+"/"+m.Name, m.DataDir)
	}

	// The entry is committed if its holder helps to make the first quorum, and replaced if not.
	for count, quorum := range [][]*harness.Member{followers, {leader, followers[0]}} {
		for _, m := range c.Members {
			replaceDir(t, m.DataDir, kept+"/"+m.Name)
		}
		for _, m := range quorum {
			m.Launch()
		}
		putEventually(t, quorum[0].Client(), "later", "v")
		c.Start()
		requireSameState(t, c)
		require.EqualValues(t, count, get(t, leader.Client(), "in doubt").Count)
		require.Equal(t, "v", valueOf(t, leader.Client(), "committed"))
		c.Kill()
	}
}

// killedEtcd leaves a lone member's files, which hold "k", and returns their parent directory.
func killedEtcd(t *testing.T) (m *harness.Member, parent string) {
	m = lone(t, harness.ReferenceBinary())
	parent = filepath.Dir(m.DataDir)
	m.Flags = append(m.Flags, "--wal-dir="+parent+"/log")
	m.Start()
	put(t, m.Client(), "k", "v")
	m.Kill()
	trimEtcdLog(t, parent+"/log")
	m.Binary = harness.ServerBinary()
	return m, parent
}

func TestAdoptionKilledAtEveryStep(t *testing.T) {
	t.Parallel()
	m, parent := killedEtcd(t)
	kept, wrapper := harness.TempDir(t)+"/kept", harness.TempDir(t)+"/traced"
	replaceDir(t, kept, parent)
	snap, log := fileDigests(t, m.DataDir+"/member/snap"), fileDigests(t, parent+"/log")

	// Says whether strace ended the adoption.
	attempt := func(trace ...string) bool {
		replaceDir(t, parent, kept)
		script := fmt.Sprintf("#!/bin/sh\nexec %s %s %s \"$@\"\n", tool(t, "strace"), strings.Join(trace, " "), harness.ServerBinary())
		require.NoError(t, os.WriteFile(wrapper+".sh", []byte(script), 0o600))
		tryTool("install", wrapper+".sh", wrapper).ok(t) // A file that we had open for writing might be "busy".
		m.Binary = wrapper
		m.Launch()
		m.Binary = harness.ServerBinary()
		harness.Eventually(t, "the attempt to end", func(context.Context) error {
			return expect(true, !m.Running() || strings.Contains(m.Log(), "adopted etcd's data directory"))
		})
		interrupted := !strings.Contains(m.Log(), "adopted etcd's data directory")
		m.Kill()
		return interrupted
	}
	requireFinishes := func(value string) {
		t.Helper()
		m.Start()
		require.Equal(t, value, valueOf(t, m.Client(), "k"))
		m.Kill()
		require.Equal(t, []string{"bulkhead.json", "etcd-snap", "lock", "run", "snap", "store"}, namesIn(t, m.DataDir+"/member"))
		require.NoFileExists(t, m.DataDir+"/proxy")
	}

	// The supervisor syncs after each change that it makes.
	steps, shutOut := 0, 0
	for ; attempt(straceSignalling("KILL", "fsync", steps+1)...); steps++ {
		if !exists(m.DataDir+"/proxy") && exists(m.DataDir+"/member/snap/db") {
			require.Equal(t, snap, fileDigests(t, m.DataDir+"/member/snap"))
			require.Subset(t, fileDigests(t, parent+"/log"), log)
		} else if shutOut++; steps%3 == 0 {
			requireEtcdRefuses(t, m)
		}
		requireFinishes("v")
		require.Equal(t, snap, fileDigests(t, m.DataDir+"/member/etcd-snap"))
		require.Equal(t, log, fileDigests(t, parent+"/log/etcd-wal"))
	}
	require.Greater(t, shutOut, 15)
	require.Greater(t, steps-shutOut, 5)

	// Only the two children that convert call fdatasync.
	for n := 1; n <= 3; n++ {
		require.True(t, attempt(append([]string{"-f"}, straceSignalling("KILL", "fdatasync", n)...)...))
		require.Contains(t, m.Log(), "was killed by signal 9")
		require.Equal(t, fileDigests(t, kept), fileDigests(t, parent))
	}
	for child := 1; child <= 2; child++ { // The check, and then the conversion.
		require.True(t, attempt(straceSignalling("TERM", "wait4", child)...))
		require.Equal(t, fileDigests(t, kept), fileDigests(t, parent))
	}

	// What an attempt built must not be used once etcd has moved on.
	require.True(t, attempt(straceSignalling("KILL", "wait4", 3)...))
	m.Binary = harness.ReferenceBinary()
	m.Start()
	put(t, m.Client(), "k", "newer")
	m.Kill()
	m.Binary = harness.ServerBinary()
	requireFinishes("newer")
}

func TestAdoptionRefusals(t *testing.T) {
	t.Parallel()
	m, parent := killedEtcd(t)
	refuses := func(why string) {
		t.Helper()
		before := fileDigests(t, parent)
		requireRefusesToStart(t, m, why)
		require.Equal(t, before, fileDigests(t, parent))
	}
	refusesWith := func(path string, edit func(content []byte) []byte, why string) {
		t.Helper()
		content := must(os.ReadFile(path))(t)
		require.NoError(t, os.WriteFile(path, edit(slices.Clone(content)), 0o600))
		refuses(why)
		require.NoError(t, os.WriteFile(path, content, 0o600))
	}
	log := trimEtcdLog(t, parent+"/log")
	refusesWith(log, func(content []byte) []byte { return bytes.Replace(content, []byte("peerURLs"), []byte("peerURLz"), 1) },
		log+" is damaged: the record at offset")
	refusesWith(m.DataDir+"/member/snap/db", func(content []byte) []byte { return content[:9000] }, "db is truncated")

	flags := m.Flags
	m.Flags = quickEtcd
	refuses("is --wal-dir right, and mounted?")
	m.Flags = append(slices.Clone(flags), "--data-dir="+parent+"/elsewhere")
	refuses("is --data-dir right, and mounted?")

	m.Flags, m.Binary = flags, harness.ReferenceBinary()
	m.Start()
	second := lone(t, harness.ServerBinary(), flags...)
	second.DataDir = m.DataDir
	requireRefusesToStart(t, second, "etcd is still running")
	put(t, m.Client(), "still", "serving")
}

// Whoever gave etcd a --wal-dir may have copied its log there, and left the original.
func TestAdoptionIgnoresAnOldLogInTheDefaultPlace(t *testing.T) {
	t.Parallel()
	m, parent := killedEtcd(t)
	stale := m.DataDir + "/member/wal"
	replaceDir(t, stale, parent+"/log")
	before := fileDigests(t, stale)
	for range 2 {
		m.Start()
		require.Equal(t, "v", valueOf(t, m.Client(), "k"))
		m.Stop()
	}
	require.Equal(t, before, fileDigests(t, stale))

	m.Flags = quickEtcd
	requireRefusesToStart(t, m, "etcd's files include the log")
	require.Equal(t, before, fileDigests(t, stale))
}

func TestAdoptionKeepsEtcdOffEveryDataDirectory(t *testing.T) {
	t.Parallel()
	m := harness.Single(t)
	put(t, m.Client(), "k", "v")
	m.Stop()
	requireEtcdRefuses(t, m)
	m.Start()
	require.Equal(t, "v", valueOf(t, m.Client(), "k"))
}

func TestKubernetesAcrossAdoption(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Config{Size: 3, Binary: harness.ReferenceBinary(), Flags: []string{"--watch-progress-notify-interval=5s"}}).Start()
	k := startKubernetes(t, c.ClientURLs())
	k.run("", "create", "namespace", "shop")
	kinds := map[string]string{"configmaps": "ConfigMap", "secrets": "Secret"}
	watches := map[string]*harness.Process{}
	for resource, kind := range kinds {
		k.run(manifest("v1", kind, "item", "created"), "create", "--validate=false", "-f-")
		watches[resource] = k.watch(resource)
		watches[resource].WaitForLog("ADDED item created")
	}
	// The watch of secrets resumes from its last event, so that comes just before the kill and is not yet compacted.
	for resource, watch := range watches {
		k.run("", "label", resource, "item", "step=etcd", "--overwrite")
		watch.WaitForLog("MODIFIED item etcd")
	}
	c.Kill()
	swapBinaries(c)
	c.Start()
	for resource, watch := range watches {
		k.eventually("", "label", resource, "item", "step=bulkhead", "--overwrite")
		k.eventually("", "delete", resource, "item", "--ignore-not-found", "--wait=false")
		watch.WaitForLog("DELETED item bulkhead")
		require.Equal(t, "ADDED item created\nMODIFIED item etcd\nMODIFIED item bulkhead\nDELETED item bulkhead\n", watch.Log())
	}
	k.eventually("", "get", "--raw=/readyz")
}
