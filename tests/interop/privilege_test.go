package interop

import (
	"context"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"bulkhead/tests/interop/harness"
)

// descriptorTargetsOf lists what a process has open besides its standard streams.
func descriptorTargetsOf(pid int) (targets []string) {
	dir := fmt.Sprintf("/proc/%d/fd", pid)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		number, _ := strconv.Atoi(entry.Name())
		if target, err := os.Readlink(filepath.Join(dir, entry.Name())); err == nil && number > 2 {
			targets = append(targets, target)
		}
	}
	return targets
}

// listeningSocketOf names the socket that listens on a loopback URL, as /proc/PID/fd does.
func listeningSocketOf(t *testing.T, address string) string {
	port := must(strconv.Atoi(must(url.Parse(address))(t).Port()))(t)
	for range 100 { // The table can skip a line while other tests' sockets come and go.
		for line := range strings.Lines(procFile(os.Getpid(), "net/tcp")) {
			if f := strings.Fields(line); f[1] == fmt.Sprintf("0100007F:%04X", port) && f[3] == "0A" {
				return "socket:[" + f[9] + "]"
			}
		}
	}
	t.Fatalf("nothing listens on %s", address)
	return ""
}

func TestPrivilegeDaemonsHoldOnlyWhatTheyNeed(t *testing.T) {
	t.Parallel()
	outside := harness.TempDir(t)
	m := wrappedMember(t, fmt.Sprintf(`exec "$@" 3>'%[1]s/leaked' 4>'%[1]s/leaked' 9>'%[1]s/leaked'`, outside),
		"--log-outputs=stderr,"+filepath.Join(outside, "log"))
	m.Start()
	peer, client := listeningSocketOf(t, m.PeerURL), listeningSocketOf(t, m.ClientURL)
	data := must(filepath.EvalSymlinks(m.DataDir))(t)
	check := func() {
		holders := map[string]string{} // Of each socket.
		for _, name := range componentNames {
			pid := pidsOfComponent(t, m, name)[0]
			require.Equal(t, "1", procStatusField(pid, "NoNewPrivs"), name)
			for _, target := range descriptorTargetsOf(pid) {
				switch {
				case strings.HasPrefix(target, "socket:"):
					require.Contains(t, []string{"", name}, holders[target], "%s shares a socket", name)
					holders[target] = name
				case strings.HasPrefix(target, "anon_inode:"), target == data+"/member/run", strings.HasSuffix(target, "random"),
					strings.HasPrefix(target, "/memfd:bulkhead-metrics"):
				case strings.HasPrefix(target, data):
					require.Contains(t, []string{"wal", "apply"}, name, "holds %s", target)
					require.False(t, name == "apply" && strings.HasSuffix(target, ".seg"), "the applier holds %s", target)
				case strings.HasPrefix(target, "/proc/"), strings.HasPrefix(target, "/sys/"): // Opened by itself, for a moment.
				default:
					t.Errorf("%s holds %s", name, target)
				}
			}
		}
		require.Equal(t, "raft", holders[peer])
		require.Equal(t, "api", holders[client])
	}
	put(t, m.Client(), "k", "v")
	check()
	// A successor is forked from a supervisor that has more open by then.
	for _, name := range componentNames {
		m.KillOne(pidsOfComponent(t, m, name)[0])
		putEventually(t, m.Client(), "k", name)
	}
	check()
}

func TestPrivilegeAmbientCapabilitiesStayWithTheSupervisor(t *testing.T) {
	t.Parallel()
	// In a user namespace, where any user may hold one.
	m := wrappedMember(t, `exec unshare --map-user=1000 --map-group=1000 --keep-caps "$@"`)
	m.Start()
	const sysNice, netBindService = 1 << 23, 1 << 10
	held := func(pid int) uint64 {
		return must(strconv.ParseUint(procStatusField(pid, "CapPrm"), 16, 64))(t) & (sysNice | netBindService)
	}
	require.EqualValues(t, sysNice|netBindService, held(m.Pids()[0]))
	for _, name := range componentNames {
		require.Zero(t, held(pidsOfComponent(t, m, name)[0]), name)
	}
}

func TestPrivilegeDataFilesArePrivateWhateverTheUmask(t *testing.T) {
	ctx := begin(t)
	walDir := filepath.Join(harness.TempDir(t), "new", "wal")
	m := wrappedMember(t, "umask 0\nexec \"$@\"", "--wal-dir="+walDir)
	m.Start()
	put(t, m.Client(), "k", "secret")
	must(pb.NewMaintenanceClient(m.Conn()).Defragment(ctx, &pb.DefragmentRequest{}))(t)
	m.Kill() // So that its sockets are left to look at.
	kinds := map[string]bool{}
	for _, root := range []string{m.DataDir, filepath.Dir(walDir)} {
		require.NoError(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
			require.NoError(t, err)
			require.Zero(t, info.Mode().Perm()&0o077, "%s is %v", path, info.Mode())
			kinds[filepath.Ext(path)] = true
			return nil
		}))
	}
	require.True(t, kinds[".seg"] && kinds[".sst"] && kinds[".json"], "saw only %v", kinds)
}

func TestPrivilegeTraceExporterCanGainNone(t *testing.T) {
	t.Parallel()
	m := harness.Single(t, "--enable-distributed-tracing", "--distributed-tracing-address="+harness.Address(t))
	pid := pidsOfComponent(t, m, "trace")[0]
	harness.Eventually(t, "the exporter to confine itself", func(context.Context) error {
		return expect("1", procStatusField(pid, "NoNewPrivs"))
	})
}
