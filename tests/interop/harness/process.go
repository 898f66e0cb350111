package harness

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

const logLinesShown, logLineBytesShown = 40, 500

// Process is a running program together with its descendants.
type Process struct {
	t       testing.TB
	name    string
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// Environ is the test's environment without the variables that would reconfigure a server or send a
// client's traffic through a proxy.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return strings.HasSuffix(name, "_PROXY") || strings.HasPrefix(name, "ETCD") ||
			strings.HasPrefix(name, "PATRONI") || strings.HasPrefix(name, "PG") || strings.HasPrefix(name, "KUBE")
	})
}

// Spawn starts cmd. It is killed when the test ends, and the end of its output is shown if the test failed.
// If cmd has a Stdout already, only its standard error is logged.
func Spawn(t testing.TB, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	log, err := os.Create(filepath.Join(TempDir(t), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd.Stderr = log
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Env == nil {
		cmd.Env = Environ()
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	if err := cmd.Start(); err != nil {
		t.Fatalf("starting %s: %v", name, err)
	}
	p := &Process{t: t, name: name, cmd: cmd, logPath: log.Name(), exited: make(chan struct{})}
	go func() {
		cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(p.showLogOnFailure)
	AtExit(t, p.Kill)
	return p
}

func (p *Process) showLogOnFailure() {
	if p.t.Failed() {
		p.t.Logf("--- %s: %s\n%s", p.name, strings.Join(p.cmd.Args, " "), p.LogTail())
	}
}

// Log is all that the process has printed so far.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.logPath)
	return string(text)
}

// LogTail is as much of the end of Log as suits a failure report.
func (p *Process) LogTail() string {
	lines := strings.Split(strings.TrimSpace(p.Log()), "\n")
	lines = lines[max(0, len(lines)-logLinesShown):]
	for i, line := range lines {
		lines[i] = line[:min(len(line), logLineBytesShown)]
	}
	return strings.Join(lines, "\n")
}

// WaitForLog waits until the process has printed text.
func (p *Process) WaitForLog(text string) {
	p.t.Helper()
	p.waitForLog(text, Patience)
}

func (p *Process) waitForLog(text string, limit time.Duration) {
	p.t.Helper()
	err := PollFor(limit, func(context.Context) error {
		running := p.Running()
		if strings.Contains(p.Log(), text) {
			return nil
		}
		if !running {
			p.t.Fatalf("%s ended (%v) before logging %q", p.name, p.cmd.ProcessState, text)
		}
		return fmt.Errorf("it has not logged %q", text)
	})
	if err != nil {
		p.t.Fatalf("gave up waiting for %s: %v", p.name, err)
	}
}

// Exited is closed once the program has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Running reports whether the program itself, as opposed to its descendants, is still there.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Wait waits for the program to end.
func (p *Process) Wait() *os.ProcessState {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("%s is still running", p.name)
	}
	return p.cmd.ProcessState
}

// Pids lists the program and then its descendants.
func (p *Process) Pids() []int {
	if p == nil || !p.Running() {
		return nil
	}
	return processTree(p.cmd.Process.Pid)
}

// Kill is kill -9 of the program and all its descendants at once. It returns when they are gone.
func (p *Process) Kill() {
	if p.Running() {
		KillTree(p.cmd.Process.Pid)
		<-p.exited
	}
}

// Signal sends a signal to the program alone, if it is still running.
func (p *Process) Signal(signal os.Signal) { p.cmd.Process.Signal(signal) }

// Terminate sends SIGTERM to the program alone and waits for it to end.
func (p *Process) Terminate() *os.ProcessState {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Pause freezes the program and its descendants, as a stalled machine would.
func (p *Process) Pause() { signalAll(p.Pids(), syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() { signalAll(p.Pids(), syscall.SIGCONT) }

// KillTree kills a process and its descendants, and waits until they have released what they held.
func KillTree(root int) {
	// Stopped first, so that it cannot start a child that the listing misses.
	syscall.Kill(root, syscall.SIGSTOP)
	pids := processTree(root)
	signalAll(pids, syscall.SIGKILL)
	WaitGone(pids)
}

func signalAll(pids []int, signal syscall.Signal) {
	for _, pid := range pids {
		syscall.Kill(pid, signal)
	}
}

// WaitGone waits until the processes have ended and released what they held.
func WaitGone(pids []int) error {
	return Poll(func(context.Context) error {
		if i := slices.IndexFunc(pids, alive); i >= 0 {
			return fmt.Errorf("process %d is still running", pids[i])
		}
		return nil
	})
}

// alive counts a zombie as gone once its other threads, which share its descriptors, are gone too.
func alive(pid int) bool {
	state, _, ok := readStat(pid)
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	return ok && (state != "Z" || len(threads) > 1)
}

func processTree(root int) []int { return treeOf(root, allChildren()) }

// allChildren lists the children of every process.
func allChildren() map[int][]int {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if _, parent, ok := readStat(pid); ok {
				children[parent] = append(children[parent], pid)
			}
		}
	}
	return children
}

func treeOf(root int, children map[int][]int) []int {
	tree := []int{root}
	for i := 0; i < len(tree); i++ {
		tree = append(tree, children[tree[i]]...)
	}
	return tree
}

func readStat(pid int) (state string, parent int, ok bool) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return "", 0, false
	}
	_, err = fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent)
	return state, parent, err == nil
}
