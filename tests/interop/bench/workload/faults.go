package workload

// A lone writer at a follower, while the leader or the disks fail.

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"bulkhead/tests/interop/bench/report"
	"bulkhead/tests/interop/harness"
)

// outage is long enough for either server to replace its leader, or to show that it does not.
const outage = 4 * time.Second

// recordOutage records the longest gap between a writer's successes when the leader of three meets a fault.
func (t *trial) recordOutage(target string, fault func(leader *harness.Member)) {
	t.startCluster(3)
	leader := t.cluster.Leader()
	writer := t.startWriter(t.cluster.Others(leader)[0], "--retry-after", "100ms")
	fault(leader)
	time.Sleep(outage)
	t.record("longest gap", "ms", target, writer.stop().ms("gap", "max"))
}

// failover kills the leader's processes, so the kernel closes their connections and the followers know at once.
func failover(t *trial) {
	t.recordOutage("0.1", func(leader *harness.Member) {
		leader.Kill()
		t.cluster.Forget(leader)
	})
}

// frozenLeader leaves the leader's connections open and silent, as a machine that hangs or loses power does.
func frozenLeader(t *trial) {
	t.recordOutage(report.NoTarget, func(leader *harness.Member) { leader.Pause() })
}

func deadDisk(t *trial) {
	var delay syncDelay
	t.recordOutage("0.05", func(leader *harness.Member) { delay = t.delaySyncs("1000s", leader) })
	delay.end()
}

func slowDisks(t *trial) {
	t.startCluster(3)
	termBefore, follower := t.term(), t.cluster.Follower()
	delay := t.delaySyncs("2500ms", t.cluster.Members...)
	writer := t.startWriter(follower, "--warm-up", 0)
	time.Sleep(10*time.Second + t.scaledSeconds(20))
	writer.Signal(syscall.SIGTERM) // Puts that finish once the disks are quick do not count.
	delay.end()
	t.record("writes that succeeded", "", ">0", writer.stop().fact("puts_before_stop"))
	t.record("elections", "", "=0", t.term()-termBefore)
}

// A syncDelay is an strace that holds up each fsync and fdatasync of some members.
type syncDelay struct {
	strace *job
	trace  string // The file that lists the calls.
}

// delaySyncs returns once strace has attached to every thread.
func (t *trial) delaySyncs(delay string, members ...*harness.Member) syncDelay {
	var attach args
	pids, trace := pids(members...), t.tempFile("syncs")
	for _, pid := range pids {
		attach = append(attach, fmt.Sprint("--attach=", pid))
	}
	for _, m := range members {
		m.ExpectExit() // A supervisor may replace a daemon that hangs.
	}
	strace := t.start("strace", "-qq", "-f", "-o", trace, "-e", "trace=fsync,fdatasync",
		"-e", "inject=fsync,fdatasync:delay_enter="+delay, attach)
	strace.await(func() error { return checkTraced(pids) })
	return syncDelay{strace, trace}
}

func checkTraced(pids []int) error {
	for _, pid := range pids {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
		for _, path := range threads {
			if status, _ := os.ReadFile(path); strings.Contains(string(status), "\nTracerPid:\t0\n") {
				return fmt.Errorf("process %d is not traced", pid)
			}
		}
	}
	return nil
}

// end makes the disks quick again, and requires that some sync was delayed.
func (d syncDelay) end() {
	d.strace.Kill()
	if calls, _ := os.ReadFile(d.trace); !strings.Contains(string(calls), "sync(") {
		d.strace.t.Fatal("strace caught no sync")
	}
}
