package interop

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

const cgroup2Magic = 0x63677270

func cgroupDirOf(pid int) string {
	match := regexp.MustCompile(`(?m)^0::(.*)$`).FindStringSubmatch(procFile(pid, "cgroup"))
	for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		var info syscall.Statfs_t
		if match != nil && syscall.Statfs(mount, &info) == nil && info.Type == cgroup2Magic {
			return filepath.Join(mount, match[1])
		}
	}
	return ""
}

func subgroupsOf(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names
}

// newCgroup makes a group under the test's own. It returns "" where that is not allowed.
func newCgroup(t *testing.T, delegated bool) string {
	own := cgroupDirOf(os.Getpid())
	if own == "" {
		return ""
	}
	dir, err := os.MkdirTemp(own, "bulkhead-test-")
	if err != nil {
		return ""
	}
	harness.AtExit(t, func() {
		harness.Poll(func(context.Context) error {
			for _, name := range subgroupsOf(dir) {
				syscall.Rmdir(filepath.Join(dir, name))
			}
			return syscall.Rmdir(dir)
		})
	})
	if delegated {
		require.NoError(t, syscall.Setxattr(dir, "user.delegate", []byte("1"), 0))
	}
	return dir
}

func memberInCgroup(t *testing.T, dir string, flags ...string) *harness.Member {
	script := `exec "$@"`
	if dir != "" {
		script = fmt.Sprintf("echo $$ >'%s/cgroup.procs'\n%s", dir, script)
	}
	return wrappedMember(t, script, append(flags, "--apply-cpu-weight=50")...)
}

// requireUndivided starts the member, which must stay where it was put and say why.
func requireUndivided(t *testing.T, m *harness.Member, reason string) {
	t.Helper()
	m.Start()
	for _, pid := range m.Pids() {
		require.Equal(t, cgroupDirOf(m.Pids()[0]), cgroupDirOf(pid))
	}
	require.Regexp(t, priorityWarning+".*--apply-cpu-weight.*"+reason, m.Log())
	put(t, m.Client(), "k", "v")
}

// Where the test cannot make a group, the member cannot either, and that is what is checked. The controllers'
// values are checked by scripts/test --systemd, since only the root group can both hold this test and pass controllers on.
func TestCgroupIsDividedOnlyIfDelegatedAndUnshared(t *testing.T) {
	t.Parallel()
	plain := newCgroup(t, false)
	if plain == "" {
		requireUndivided(t, memberInCgroup(t, ""), "cgroup")
		return
	}
	requireUndivided(t, memberInCgroup(t, plain), "is not delegated")
	require.Empty(t, subgroupsOf(plain))

	shared := newCgroup(t, true)
	neighbour := memberInCgroup(t, shared, "--use-cgroups=false")
	requireUndivided(t, neighbour, "--use-cgroups is false")
	requireUndivided(t, memberInCgroup(t, shared), "shared with other processes")
	require.Empty(t, subgroupsOf(shared))

	dir := newCgroup(t, true)
	require.NoError(t, os.Mkdir(filepath.Join(dir, ".control"), 0o755))
	m := memberInCgroup(t, dir, "--frontends=2")
	requireDivided := func() {
		require.Equal(t, filepath.Join(dir, "supervisor"), cgroupDirOf(m.Pids()[0]))
		for _, name := range componentNames {
			for _, pid := range pidsOfComponent(t, m, name) {
				require.Equal(t, filepath.Join(dir, name), cgroupDirOf(pid))
			}
		}
	}
	for range 2 { // The second time, the sub-groups are there already.
		m.Start()
		requireDivided()
		m.KillOne(pidsOfComponent(t, m, "apply")[0])
		requireDivided()
		putEventually(t, m.Client(), "k", "v")
		if weight, err := os.ReadFile(filepath.Join(dir, "apply", "cpu.weight")); err == nil {
			require.Equal(t, "50\n", string(weight))
		} else {
			require.Equal(t, 1, strings.Count(m.Log(), "--apply-cpu-weight=50"))
			require.Contains(t, m.Log(), "lacks the cpu controller")
		}
		m.Stop()
	}

	m.Start()
	guest := memberInCgroup(t, filepath.Join(dir, "supervisor"))
	requireUndivided(t, guest, "shared with other processes")
	requireDivided()
}
