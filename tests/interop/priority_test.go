package interop

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

const priorityWarning = "cannot set a priority"

var backgroundNiceSteps = map[string]int{"apply-snapshot": 5, "apply-scan": 10, "apply-reclaim": 10, "rocksdb:low": 5}

// requireEveryThread waits until each thread of the component has these priorities, or is its due below them.
func requireEveryThread(t *testing.T, m *harness.Member, component string, process threadPriorities) {
	t.Helper()
	harness.Eventually(t, "the priorities of "+component, func(context.Context) error {
		for _, pid := range pidsOfComponent(t, m, component) {
			for tid, name := range threadNamesOf(pid) {
				want := process
				if steps := backgroundNiceSteps[name]; steps > 0 {
					want.nice = min(19, want.nice+steps)
					if want.io != "3/0" {
						want.io = "2/7"
					}
				}
				if got := prioritiesOfThread(tid); got != want {
					return fmt.Errorf("thread %s has %+v, not %+v", name, got, want)
				}
			}
		}
		return nil
	})
}

// startBackgroundThreads makes the applier scan, so that it has both our background threads and RocksDB's.
func startBackgroundThreads(t *testing.T, m *harness.Member) {
	for i := range 8 {
		put(t, m.Client(), fmt.Sprint("big/", i), strings.Repeat("x", 1<<20))
	}
	get(t, m.Client(), "big/", clientv3.WithPrefix())
	names := slices.Collect(maps.Values(threadNamesOf(pidsOfComponent(t, m, "apply")[0])))
	require.Subset(t, names, []string{"apply-read", "apply-scan", "rocksdb:low"})
}

func priorityWarningsOf(m *harness.Member) (flags []string) {
	for _, match := range regexp.MustCompile(priorityWarning+`.*"flag":"([^"]*)"`).FindAllStringSubmatch(m.Log(), -1) {
		flags = append(flags, match[1])
	}
	return flags
}

func firstCPUOf(own threadPriorities) string { return regexp.MustCompile(`\d+`).FindString(own.cpus) }

func mayRaisePriority() bool {
	output, _ := exec.Command("nice", "-n", "-5", "true").CombinedOutput()
	return len(output) == 0
}

func TestPriorityFlagsReachEveryThreadWithoutPrivileges(t *testing.T) {
	t.Parallel()
	own := prioritiesOfThread(os.Getpid())
	cpu := firstCPUOf(own)
	want := map[string]threadPriorities{
		"raft":  {min(19, own.nice+1), "2/1", cpu, "997"},
		"wal":   {min(19, own.nice+2), "2/2", own.cpus, "998"},
		"apply": {min(19, own.nice+3), "2/3", cpu, "999"},
		"api":   {min(19, own.nice+4), "3/0", own.cpus, "1000"},
	}
	flags := []string{"--frontends=2", "--raft-io-level=1", "--wal-io-class=best-effort", "--wal-io-level=2",
		"--apply-io-class=2", "--apply-io-level=3", "--api-io-class=idle", "--raft-cpus=" + cpu, "--apply-cpus=" + cpu}
	for name, p := range want {
		flags = append(flags, fmt.Sprintf("--%s-nice=%d", name, p.nice), fmt.Sprintf("--%s-oom-score-adj=%s", name, p.oom))
	}
	m := wrappedMember(t, withoutPrivileges(), flags...)
	m.Start()
	startBackgroundThreads(t, m)
	require.Len(t, pidsOfComponent(t, m, "api"), 2)
	for _, name := range componentNames {
		requireEveryThread(t, m, name, want[name])
		m.KillOne(pidsOfComponent(t, m, name)[0])
		putEventually(t, m.Client(), "k", name)
		requireEveryThread(t, m, name, want[name])
	}
	require.Equal(t, own, prioritiesOfThread(m.Pids()[0]))
	require.Empty(t, priorityWarningsOf(m))
}

func TestPriorityDefaultsRaiseRaftAndTheLogAndLowerNobody(t *testing.T) {
	t.Parallel()
	m := wrappedMember(t, `exec nice -n 2 ionice -c 2 -n 3 "$@"`)
	m.Start()
	startBackgroundThreads(t, m)
	plain := prioritiesOfThread(m.Pids()[0])
	favoured := plain
	if mayRaisePriority() {
		favoured.nice = max(-20, plain.nice-5)
		require.Empty(t, priorityWarningsOf(m))
	}
	requireEveryThread(t, m, "raft", favoured)
	favoured.io = "2/0"
	requireEveryThread(t, m, "wal", favoured)
	if score := must(strconv.Atoi(plain.oom))(t); score < 0 && score > -1000 {
		plain.oom = strconv.Itoa(min(0, score+100))
	}
	requireEveryThread(t, m, "apply", plain)
	requireEveryThread(t, m, "api", plain)
}

func TestPriorityThatIsRefusedWarnsOnceAndRuns(t *testing.T) {
	t.Parallel()
	m := wrappedMember(t, withoutPrivileges(), "--frontends=2", "--api-nice=-20", "--wal-io-class=realtime",
		"--apply-cpus=8191", "--api-oom-score-adj=-1000", "--raft-cpu-weight=500", "--apply-memory-max=1G")
	m.Start()
	for _, name := range componentNames {
		m.KillOne(pidsOfComponent(t, m, name)[0])
		putEventually(t, m.Client(), "k", name)
	}
	own := prioritiesOfThread(m.Pids()[0])
	for _, name := range componentNames {
		got := prioritiesOfThread(pidsOfComponent(t, m, name)[0])
		got.oom = own.oom // Its default depends on this machine's.
		require.Equal(t, own, got, name)
	}
	warnings := priorityWarningsOf(m)
	for i, flag := range warnings {
		warnings[i] = regexp.MustCompile(`^--(raft|wal)-nice=auto`).ReplaceAllString(flag, "the default nice")
	}
	require.ElementsMatch(t, []string{"the default nice", "--api-nice=-20", "--wal-io-class=realtime", "--apply-cpus=8191",
		"--api-oom-score-adj=-1000", "--raft-cpu-weight --apply-memory-max"}, warnings)
}

func TestPriorityChangesAtReload(t *testing.T) {
	t.Parallel()
	own := prioritiesOfThread(os.Getpid())
	file := filepath.Join(harness.TempDir(t), "settings")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	m := harness.Single(t, "--environment-file="+file)
	startBackgroundThreads(t, m)
	pids, before := m.Pids(), prioritiesOfThread(pidsOfComponent(t, m, "apply")[0])
	reload := func(text string) {
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		require.NoError(t, syscall.Kill(pids[0], syscall.SIGHUP))
	}

	// At 19 every thread is alike, and the next reload must still tell them apart.
	reload("ETCD_APPLY_NICE=19\nETCD_APPLY_IO_CLASS=idle\nETCD_APPLY_OOM_SCORE_ADJ=1000\nETCD_APPLY_CPUS=" + firstCPUOf(own) + "\n")
	requireEveryThread(t, m, "apply", threadPriorities{19, "3/0", firstCPUOf(own), "1000"})
	reload("")
	if !mayRaisePriority() {
		before.nice = 19
	}
	requireEveryThread(t, m, "apply", before)
	require.Equal(t, pids, m.Pids())
}

func TestPriorityValuesAreChecked(t *testing.T) {
	t.Parallel()
	check := func(flag string) (string, error) {
		cmd := exec.Command(harness.ServerBinary(), "--check-config", flag)
		cmd.Dir, cmd.Env = harness.TempDir(t), harness.Environ()
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	for flag, advice := range map[string]string{
		"--raft-nice=20": "-20 to 19", "--wal-nice=high": "-20 to 19", "--wal-io-class=fast": "best-effort",
		"--wal-io-level=8": "0 to 7", "--api-cpus=3-1": "0-3,8", "--api-cpus=-1": "0-3,8", "--api-cpus=,": "0-3,8",
		"--api-cpus=0-99999999": "0-3,8", "--api-oom-score-adj=1001": "-1000 to 1000", "--apply-cpu-weight=0": "1 to 10000",
		"--apply-io-weight=10001": "1 to 10000", "--apply-memory-max=512": "16M", "--apply-memory-max=1.5G": "16M",
		"--apply-memory-max=99999999999T": "16M", "--apply-memory-max=G": "16M",
	} {
		output, err := check(flag)
		require.Error(t, err, flag)
		require.Contains(t, output, strings.TrimPrefix(strings.Split(flag, "=")[0], "--"))
		require.Contains(t, output, advice)
	}
	for _, flag := range []string{"--raft-nice=", "--raft-nice=auto", "--api-cpus=0, 2-3 5", "--api-memory-max=max",
		"--api-memory-max=2g", "--api-memory-max=512Mi", "--api-memory-max=1GiB", "--api-memory-max=16777216"} {
		output, err := check(flag)
		require.NoError(t, err, output)
	}
}
