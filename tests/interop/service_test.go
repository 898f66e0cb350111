package interop

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

// notifications stands where systemd would, and keeps the lines that a member sends it.
type notifications struct {
	t     *testing.T
	path  string
	mutex sync.Mutex
	lines []string
	read  int
}

func listenForNotifications(t *testing.T) *notifications {
	n := &notifications{t: t, path: filepath.Join(harness.TempDir(t), "notify")}
	socket := must(net.ListenPacket("unixgram", n.path))(t)
	t.Cleanup(func() { socket.Close() })
	go func() {
		for buffer := make([]byte, 4096); ; {
			size, _, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			n.mutex.Lock()
			n.lines = append(n.lines, strings.Split(string(buffer[:size]), "\n")...)
			n.mutex.Unlock()
		}
	}()
	return n
}

func (n *notifications) environment() []string {
	return []string{"NOTIFY_SOCKET=" + n.path, "WATCHDOG_USEC=400000"}
}

// next waits for a line that matches each pattern in turn, and returns all the lines that it passed.
func (n *notifications) next(patterns ...string) (passed []string) {
	n.t.Helper()
	for _, pattern := range patterns {
		wanted := regexp.MustCompile("^" + pattern + "$")
		harness.Eventually(n.t, pattern, func(context.Context) error {
			n.mutex.Lock()
			defer n.mutex.Unlock()
			for n.read < len(n.lines) {
				passed = append(passed, n.lines[n.read])
				if n.read++; wanted.MatchString(n.lines[n.read-1]) {
					return nil
				}
			}
			return fmt.Errorf("it sent %q", passed[max(0, len(passed)-20):])
		})
	}
	return passed
}

func (n *notifications) member(flags ...string) *harness.Member {
	return harness.New(n.t, harness.Config{Size: 1, Env: n.environment(), Flags: flags}).Members[0]
}

func TestServiceIsReadyOnlyWithAQuorum(t *testing.T) {
	t.Parallel()
	n := listenForNotifications(t)
	c := harness.New(t, harness.Config{Size: 2})
	m := c.Members[0]
	m.Binary = wrappedMember(t, fmt.Sprintf(`exec env %s "$@"`, strings.Join(n.environment(), " "))).Binary
	m.Launch()
	early := n.next(`STATUS=Member "m1" is starting.*quorum`, "WATCHDOG=1", "WATCHDOG=1")
	require.NoError(t, syscall.Kill(m.Pids()[0], syscall.SIGHUP))
	require.NotContains(t, append(early, n.next("WATCHDOG=1", "WATCHDOG=1", "WATCHDOG=1")...), "READY=1")

	c.Members[1].Launch()
	n.next("READY=1", `STATUS=Member "m1" is serving.*`, "WATCHDOG=1", "WATCHDOG=1")
	put(t, m.Client(), "k", "v")
	require.Contains(t, procFile(m.Pids()[0], "environ"), "NOTIFY_SOCKET=")
	for _, name := range componentNames {
		environment := procFile(pidsOfComponent(t, m, name)[0], "environ")
		require.Contains(t, environment, "PATH=")
		require.NotRegexp(t, "NOTIFY_SOCKET|WATCHDOG_", environment, name)
	}

	m.KillOne(pidsOfComponent(t, m, "wal")[0])
	n.next(`STATUS=.*is serving; daemon deaths: 1 \(wal, "killed by signal 9"\).*`)
	m.Stop()
	n.next("STOPPING=1", "STATUS=.*is stopping.*")
}

func TestServiceStatusKeepsANameAsText(t *testing.T) {
	t.Parallel()
	n := listenForNotifications(t)
	m := n.member()
	m.Flags = []string{"--name=a\nSTOPPING", "--initial-cluster=a\nSTOPPING=" + m.PeerURL}
	m.Launch()
	n.next("READY=1", `STATUS=Member "a\\nSTOPPING" is serving`)
}

func TestServiceAsksForTimeWhileItReplays(t *testing.T) {
	t.Parallel()
	n := listenForNotifications(t)
	c := harness.Start(t, 2)
	m := c.Members[0]
	putMany(t, m.Client(), "big/", 4, strings.Repeat("x", 256<<10))
	c.Kill()
	m.Binary = wrappedMember(t, fmt.Sprintf(`exec env %s "$@"`, strings.Join(n.environment(), " "))).Binary
	m.Launch() // Alone, so that it is still starting when it next looks at its progress.
	n.next(`EXTEND_TIMEOUT_USEC=\d+`)
	harness.Eventually(t, "an idle member to stop asking", func(context.Context) error {
		lines := n.next("WATCHDOG=1", "WATCHDOG=1", "WATCHDOG=1", "WATCHDOG=1")
		return expect(false, strings.Contains(strings.Join(lines, "\n"), "EXTEND"))
	})
}

func TestServiceReportsReloadsAndOutlivesItsOwnReplacement(t *testing.T) {
	t.Parallel()
	n := listenForNotifications(t)
	dir := harness.TempDir(t)
	settings, server := filepath.Join(dir, "settings"), filepath.Join(dir, "bulkhead")
	require.NoError(t, os.WriteFile(settings, nil, 0o600))
	require.NoError(t, shellCommand(`cp "$0" "$0"-raft "$0"-wal "$0"-apply "$0"-api "$1"`, harness.ServerBinary(), dir).Run())
	m := n.member("--environment-file=" + settings)
	m.Binary = server
	m.Start()
	pids := m.Pids()
	n.next("READY=1")
	reload := func(text string) {
		require.NoError(t, os.WriteFile(settings, []byte(text), 0o600))
		require.NoError(t, syscall.Kill(pids[0], syscall.SIGHUP))
		n.next("RELOADING=1", `MONOTONIC_USEC=\d+`, "READY=1")
	}
	reload("ETCD_RAFT_NICE=high\n")
	n.next("STATUS=.*is serving; the last reload failed: .*(raft-nice|RAFT_NICE).*")

	require.NoError(t, shellCommand(`cp "$0" "$0.new" && echo >>"$0.new" && mv "$0.new" "$0"`, server).Run())
	reload("ETCD_API_OOM_SCORE_ADJ=1000\n")
	n.next(`STATUS=Member "m1" is serving`, "WATCHDOG=1", "WATCHDOG=1")
	require.True(t, os.SameFile(must(os.Stat(server))(t), must(os.Stat(fmt.Sprintf("/proc/%d/exe", pids[0])))(t)))
	require.Equal(t, pids, m.Pids())
	require.Equal(t, "1000", procFile(pidsOfComponent(t, m, "api")[0], "oom_score_adj"))
	m.Stop()
	n.next("STOPPING=1")
}

func TestServiceAsProcessOne(t *testing.T) {
	t.Parallel()
	m := wrappedMember(t, `exec unshare --map-root-user --pid --fork --kill-child --mount-proc sh -c 'sh -c "sleep 600 &"; exec "$@"' sh "$@"`)
	m.Start()
	pids := m.Pids()
	supervisor := pids[1]
	require.Regexp(t, `\s1$`, procStatusField(supervisor, "NSpid"))
	put(t, m.Client(), "k", "v")

	orphans := slices.DeleteFunc(pids, func(pid int) bool { return procFile(pid, "comm") != "sleep" })
	require.Len(t, orphans, 1)
	m.ExpectExit()
	require.NoError(t, syscall.Kill(orphans[0], syscall.SIGKILL))
	harness.Eventually(t, "the orphan to be reaped", func(context.Context) error { return expect("", procFile(orphans[0], "stat")) })
	m.KillOne(pidsOfComponent(t, m, "apply")[0])
	putEventually(t, m.Client(), "k", "again")

	require.NoError(t, syscall.Kill(supervisor, syscall.SIGTERM))
	require.Equal(t, 0, m.Wait().ExitCode())
}
