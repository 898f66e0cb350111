package interop

// What the kernel says of a member's processes, and ways to start one in unusual surroundings.

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

var componentNames = []string{"raft", "wal", "apply", "api"}

// wrappedMember prepares a lone member that a shell script starts. "$@" is the server's command line.
func wrappedMember(t *testing.T, script string, flags ...string) *harness.Member {
	path := filepath.Join(harness.TempDir(t), "wrapper")
	text := fmt.Sprintf("set -e\nset -- '%s' \"$@\"\n%s\n", harness.ServerBinary(), script)
	// Written by a child: a descriptor of ours, caught in another test's fork, would make it unrunnable.
	writer := harness.Spawn(t, "sh", shellCommand(`printf '#!/bin/sh\n%s' "$1" >"$0" && chmod 755 "$0"`, path, text))
	require.True(t, writer.Wait().Success())
	return harness.New(t, harness.Config{Size: 1, Binary: path, Flags: flags}).Members[0]
}

// withoutPrivileges is a script for wrappedMember. Root stays root, to reach the files, but has no capability.
func withoutPrivileges() string {
	if os.Geteuid() == 0 {
		return `exec prlimit --nice=0 setpriv --bounding-set=-all --inh-caps=-all "$@"`
	}
	return `exec prlimit --nice=0 "$@"`
}

func procFile(pid int, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return strings.TrimSpace(string(text))
}

func procStatusField(pid int, name string) string {
	match := regexp.MustCompile(`(?m)^` + name + `:\s*(.*)$`).FindStringSubmatch(procFile(pid, "status"))
	if match == nil {
		return ""
	}
	return match[1]
}

// pidsOfComponent waits until the component has a process.
func pidsOfComponent(t *testing.T, m *harness.Member, component string) (pids []int) {
	t.Helper()
	harness.Eventually(t, "a process for "+component, func(context.Context) error {
		for _, pid := range m.Pids() {
			if procFile(pid, "comm") == "bulkhead-"+component && !strings.HasPrefix(procStatusField(pid, "State"), "Z") {
				pids = append(pids, pid)
			}
		}
		return expect(true, len(pids) > 0)
	})
	return pids
}

// threadPriorities is what the kernel holds for one thread. io is the class's number, a slash and the level.
type threadPriorities struct {
	nice      int
	io        string
	cpus, oom string
}

func prioritiesOfThread(tid int) threadPriorities {
	inverted, _ := syscall.Getpriority(syscall.PRIO_PROCESS, tid)
	io, _, _ := syscall.Syscall(syscall.SYS_IOPRIO_GET, 1, uintptr(tid), 0)
	return threadPriorities{20 - inverted, fmt.Sprintf("%d/%d", io>>13, io&7),
		procStatusField(tid, "Cpus_allowed_list"), procFile(tid, "oom_score_adj")}
}

// threadNamesOf maps a process's thread ids to their names.
func threadNamesOf(pid int) map[int]string {
	names := map[int]string{}
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, entry := range entries {
		tid, _ := strconv.Atoi(entry.Name())
		names[tid] = procFile(pid, fmt.Sprintf("task/%d/comm", tid))
	}
	return names
}

func shellCommand(script string, arguments ...string) *exec.Cmd {
	return exec.Command("sh", append([]string{"-c", script}, arguments...)...)
}
