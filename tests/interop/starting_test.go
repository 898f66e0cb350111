package interop

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

func withHost(url, host string) string { return strings.Replace(url, "127.0.0.1", host, 1) }

// linkAs gives a program another name.
func linkAs(t *testing.T, program, name string) string {
	link := filepath.Join(harness.TempDir(t), name)
	require.NoError(t, os.Symlink(program, link))
	return link
}

func namesIn(t *testing.T, dir string) (names []string) {
	for _, entry := range must(os.ReadDir(dir))(t) {
		names = append(names, entry.Name())
	}
	return names
}

func requireRefusal(t *testing.T, m *harness.Member, why string) {
	t.Helper()
	m.Launch()
	m.WaitForLog(why)
	require.False(t, m.Wait().Success())
}

func requireOnlyName(t *testing.T, m *harness.Member, name string) {
	t.Helper()
	harness.Eventually(t, "the name "+name, func(ctx context.Context) error {
		list, err := m.Client().MemberList(ctx)
		if err != nil {
			return err
		}
		return expect(name, list.Members[0].Name)
	})
}

func TestStartingJoinsWithoutAdvertisingAndUnderOtherSpellings(t *testing.T) {
	againstBothServers(t, func(t *testing.T, binary string) {
		c := harness.New(t, harness.Config{Size: 1, Binary: binary}).Start()
		put(t, c.Client(), "k", "v")
		first := c.Members[0]
		m, id := c.Announce(true)
		m.Flags = []string{
			"--initial-advertise-peer-urls=http://localhost:2380", // The default, which nothing dials.
			fmt.Sprintf("--initial-cluster=%s=%s,%s=%s", first.Name, withHost(first.PeerURL, "LOCALHOST"), m.Name, withHost(m.PeerURL, "[::ffff:127.0.0.1]")),
		}
		m.Start()
		require.Equal(t, id, m.ID())
		m.Kill()
		m.Start()
		require.Equal(t, id, m.ID())
	})
}

func TestStartingFoundsUnderOtherSpellings(t *testing.T) {
	t.Parallel()
	for _, hosts := range [][2]string{{"[0:0:0:0:0:0:0:1]", "[::1]"}, {"LOCALHOST", "127.0.0.1"}, {"127.0.0.1", "LOCALHOST"}, {"[::ffff:127.0.0.1]", "127.0.0.1"}} {
		m := lone(t, "")
		m.Flags = append(m.Flags, "--initial-cluster="+m.Name+"="+withHost(m.PeerURL, hosts[0]), "--initial-advertise-peer-urls="+withHost(m.PeerURL, hosts[1]))
		ids := map[uint64]bool{}
		for _, m.Binary = range []string{harness.ReferenceBinary(), harness.ServerBinary()} {
			m.Start()
			ids[m.ID()] = true
			m.Kill()
			m.Wipe()
		}
		require.Len(t, ids, 1, hosts)
	}
	m := lone(t, "")
	m.Flags = append(m.Flags, "--initial-advertise-peer-urls="+withHost(m.PeerURL, "127.0.0.2"))
	for _, m.Binary = range []string{harness.ReferenceBinary(), harness.ServerBinary()} {
		requireRefusal(t, m, "--initial-advertise-peer-urls")
		m.Wipe()
	}
}

func TestStartingAgainIgnoresAMalformedInitialCluster(t *testing.T) {
	againstBothServers(t, func(t *testing.T, binary string) {
		m := lone(t, binary)
		m.Start()
		put(t, m.Client(), "k", "v")
		m.Stop()
		m.Flags = append(m.Flags, "--initial-cluster=m1=,m2=http://:")
		m.Start()
		require.Equal(t, "v", valueOf(t, m.Client(), "k"))
	})
}

func TestStartingRestoredTakesItsNameAndCanBeRenamed(t *testing.T) {
	t.Parallel()
	source := harness.Single(t)
	put(t, source.Client(), "k", "v")
	file := saveSnapshot(t, harness.CtlBinary(), source)
	for _, pair := range [][2]string{
		{harness.EtcdTool("etcdutl"), harness.ReferenceBinary()},
		{harness.EtcdTool("etcdutl"), harness.ServerBinary()},
		{harness.CtlBinary(), harness.ServerBinary()},
	} {
		m := lone(t, pair[1])
		tryTool(pair[0], "snapshot", "restore", file, "--data-dir", m.DataDir).ok(t)
		for _, m.Name = range []string{"node1", "renamed"} {
			m.Start()
			requireOnlyName(t, m, m.Name)
			require.Equal(t, "v", valueOf(t, m.Client(), "k"))
			m.Kill()
		}
		if pair[1] == harness.ServerBinary() {
			m.Name, m.PeerURL = "stranger", harness.URL(t)
			requireRefusal(t, m, "belongs to another member")
		}
	}
}

// Every member has the same default peer URL, so it says nothing of whose directory this is.
func TestStartingIsNotRenamedOnTheDefaultPeerURL(t *testing.T) {
	t.Parallel()
	m := lone(t, harness.ReleasedBinary())
	m.Start()
	m.Stop()
	m.Binary = harness.ServerBinary()
	m.Flags = append(m.Flags, "--initial-advertise-peer-urls=http://localhost:2380") // Nothing dials it.
	m.Start()
	m.Stop()
	m.Name = "stranger"
	requireRefusal(t, m, "belongs to another member")
}

func TestStartingLeavesLinkedSocketsAlone(t *testing.T) {
	t.Parallel()
	m, elsewhere := lone(t, ""), harness.TempDir(t)
	socket := must(net.Listen("unix", filepath.Join(elsewhere, "log")))(t)
	defer socket.Close()
	require.NoError(t, os.MkdirAll(m.DataDir, 0o700))
	require.NoError(t, os.Symlink(elsewhere, filepath.Join(m.DataDir, "run")))
	m.Start()
	m.Stop()
	require.Equal(t, []string{"log"}, namesIn(t, elsewhere))
}

func TestStartingLeavesNothingThatStopsARestore(t *testing.T) {
	t.Parallel()
	for _, pair := range [][2]string{
		{harness.ReferenceBinary(), harness.EtcdTool("etcdutl")},
		{harness.ServerBinary(), harness.EtcdTool("etcdutl")},
		{harness.ServerBinary(), harness.CtlBinary()},
		{harness.ReleasedBinary(), harness.CtlBinary()},
	} {
		m := lone(t, pair[0])
		m.Start()
		put(t, m.Client(), "k", "saved")
		file := saveSnapshot(t, harness.CtlBinary(), m)
		put(t, m.Client(), "k", "later")
		m.Kill()
		require.NoError(t, os.RemoveAll(m.DataDir+"/member"))
		tryTool(pair[1], restoreArgs(file, m)...).ok(t)
		m.Binary = harness.ServerBinary()
		m.Start()
		require.Equal(t, "saved", valueOf(t, m.Client(), "k"))
		require.Equal(t, []string{"member"}, namesIn(t, m.DataDir))
		m.Kill()
	}
}

// Kubernetes gives a volume's files to the pod's group, and may run the pod under any user.
func TestStartingAsAnotherUserOfTheGroup(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
	againstBothServers(t, func(t *testing.T, binary string) {
		m := lone(t, binary)
		m.Start()
		put(t, m.Client(), "k", "v")
		m.Kill()
		require.NoError(t, filepath.Walk(m.DataDir, func(path string, info fs.FileInfo, err error) error {
			require.NoError(t, err)
			require.NoError(t, os.Chown(path, 54321, os.Getegid()))
			return os.Chmod(path, info.Mode()|info.Mode()&0o700>>3)
		}))
		m.Binary = wrappedMember(t, fmt.Sprintf("shift\nset -- '%s' \"$@\"\n%s", binary, withoutPrivileges())).Binary
		m.Start()
		require.Equal(t, "v", valueOf(t, m.Client(), "k"))
	})
}

// As on NFS with each process on a host of its own: see flock(2).
const nfsLocks = `
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
int flock(int fd, int operation) {
  struct stat file;
  if (fstat(fd, &file) == 0 && S_ISDIR(file.st_mode)) return 0;
  if ((operation & LOCK_EX) && (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY) return errno = EBADF, -1;
  return syscall(SYS_flock, fd, operation);
}`

func TestStartingOnNFSAdoptsAndExcludesOtherHosts(t *testing.T) {
	t.Parallel()
	library := filepath.Join(harness.TempDir(t), "nfs.so")
	tryTool("cc", "-shared", "-fPIC", "-xc", "-o", library, saved(t, nfsLocks)).ok(t)
	preload := []string{"LD_PRELOAD=" + library, "ASAN_OPTIONS=verify_asan_link_order=0"}
	c := harness.New(t, harness.Config{Size: 1, Binary: harness.ReferenceBinary(), Env: preload}).Start()
	m := c.Members[0]
	put(t, m.Client(), "k", "v")
	m.Stop()
	m.Binary = harness.ServerBinary()
	m.Start()

	twin := c.NewMember()
	twin.Binary, twin.Name, twin.DataDir = m.Binary, m.Name, m.DataDir
	requireRefusal(t, twin, "in use by another process")
	twin.DataDir, twin.Flags = harness.TempDir(t), []string{"--wal-dir=" + m.DataDir + "/member/wal"}
	requireRefusal(t, twin, "in use by another process")
	for _, command := range []string{"defrag", "verify"} {
		tryTool("env", append(preload, harness.CtlBinary(), command, "--data-dir", m.DataDir)...).refused(t, "in use by another process")
	}
	require.Equal(t, "v", valueOf(t, m.Client(), "k"))
}

func TestStartingProxiesWithFlagsBeforeStart(t *testing.T) {
	againstBothServers(t, func(t *testing.T, binary string) {
		m := startOne(t, binary)
		put(t, m.Client(), "k", "v")
		for _, command := range []string{"gateway", "grpc-proxy"} {
			address := harness.Address(t)
			cmd := exec.Command(binary, command, "--endpoints="+m.ClientURL, "--discovery-srv-name", "start", "--listen-addr", address, "start", "--insecure-discovery")
			cmd.Dir, cmd.Env = harness.TempDir(t), harness.Environ()
			harness.Spawn(t, command, cmd)
			waitForCount(t, harness.NewClient(t, "http://"+address), "k", 1)
		}
	})
}

func TestStartingUnderEtcdsNames(t *testing.T) {
	t.Parallel()
	lines := func(program string, count int, words ...string) []string {
		return strings.Split(tryTool(program, words...).ok(t), "\n")[:count]
	}
	require.Equal(t, lines(harness.ReferenceBinary(), 1, "--version"), lines(linkAs(t, harness.ServerBinary(), "etcd"), 1, "--version"))
	for _, name := range []string{"etcdctl", "etcdutl"} {
		require.Equal(t, lines(harness.EtcdTool(name), 2, "version"), lines(linkAs(t, harness.CtlBinary(), name), 2, "version"))
	}

	source := startOne(t, harness.ReferenceBinary())
	putMany(t, source.Client(), "k", 5, "v")
	put(t, source.Client(), "later", "v")
	file := saveSnapshot(t, harness.EtcdTool("etcdctl"), source)
	source.Stop()
	ours, theirs := linkAs(t, harness.CtlBinary(), "etcdutl"), harness.EtcdTool("etcdutl")
	m := lone(t, harness.ServerBinary())
	tryTool(ours, append(restoreArgs(file, m), keepHistory)...).ok(t)
	database := source.DataDir + "/member/snap/db"
	for _, words := range [][]string{
		{"snapshot", "status", file, "--timeout=5s"}, {"hashkv", database}, {"-w", "json", "hashkv", file, "--rev=2"},
	} {
		got := tryTool(ours, words...).ok(t) // First, because etcdutl writes to the file.
		require.Equal(t, tryTool(theirs, words...).ok(t), got, words)
	}
	for program, dir := range map[string]string{ours: m.DataDir, theirs: source.DataDir} {
		tryTool(program, "defrag", "--data-dir", dir).ok(t)
		tryTool(program, "migrate", "--data-dir", dir, "--target-version=3.7").ok(t)
	}
	require.Equal(t, lines(theirs, 1, "hashkv", database), lines(ours, 1, "hashkv", m.DataDir+"/member/snap/db"))
	tryTool(ours, "migrate", "--data-dir", m.DataDir, "--target-version=3.6").refused(t, "save a snapshot")
	m.Start()
	waitForCount(t, m.Client(), "k", 5)
}
