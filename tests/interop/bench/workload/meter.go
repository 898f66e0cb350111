package workload

// What the servers have used, read from outside them.

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"bulkhead/tests/interop/bench/cpu"
	"bulkhead/tests/interop/harness"
)

// pids lists every process of these members.
func pids(members ...*harness.Member) (all []int) {
	for _, m := range members {
		all = append(all, m.Pids()...)
	}
	return all
}

func (t *trial) memberPids() []int { return pids(t.cluster.Members...) }

// totalCPU is what the members' processes have used since they started.
func (t *trial) totalCPU() time.Duration { return cpu.Sum(t.memberPids()) }

// cpuUse is the CPU time that some processes used during a step.
type cpuUse struct {
	total, elapsed time.Duration
	byProgram      cpu.Use
}

// usPer divides the CPU time, in microseconds, among a number of operations.
func (u cpuUse) usPer(operations int) float64 { return u.total.Seconds() * 1e6 / float64(operations) }

// String gives each program's share.
func (u cpuUse) String() string { return u.byProgram.String() }

// measureCPU returns what the members use during a step.
func (t *trial) measureCPU(step func()) cpuUse { return t.measureCPUOf(t.memberPids, step) }

func (t *trial) measureCPUOf(listPids func() []int, step func()) cpuUse {
	before, began := cpu.Times(listPids()), time.Now()
	step()
	after, elapsed := cpu.Times(listPids()), time.Since(began)
	t.requireMembersRunning()
	use, err := cpu.Between(before, after)
	t.check(err)
	return cpuUse{total: use.Total(), elapsed: elapsed, byProgram: use}
}

// settle waits until the members have finished their background work.
func (t *trial) settle() { t.check(cpu.Settle(t.memberPids(), 200*time.Millisecond)) }

// sumMB adds up some fields of /proc/PID/file, which the kernel gives in KiB, over the processes.
func sumMB(pids []int, file string, fields ...string) (mb float64, err error) {
	for _, pid := range pids {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
		if err != nil {
			return 0, err
		}
		for _, field := range fields {
			var kib float64
			_, rest, _ := strings.Cut(string(text), "\n"+field+":")
			if _, err := fmt.Sscan(rest, &kib); err != nil {
				return 0, fmt.Errorf("process %d has no %s, so it may have ended", pid, field)
			}
			mb += kib * 1024 / 1e6
		}
	}
	return mb, nil
}

// largestMemoryMB is the anonymous and shared memory of the member that has the most. PSS divides each page among
// the processes that map it, so a ring counts once.
func largestMemoryMB(members []*harness.Member) (largest float64, err error) {
	for _, m := range members {
		mb, err := sumMB(m.Pids(), "smaps_rollup", "Pss_Anon", "Pss_Shmem")
		if err != nil {
			return 0, err
		}
		largest = max(largest, mb)
	}
	return largest, nil
}

// memoryMB is largestMemoryMB of the cluster.
func (t *trial) memoryMB() float64 {
	mb, err := largestMemoryMB(t.cluster.Members)
	t.check(err)
	t.requireMembersRunning()
	return mb
}

// followMemory returns a function that stops following, and gives the most that the member's anonymous and shared
// memory rose meanwhile. It reads the kernel's counters, since working out PSS this often would slow the member.
func (t *trial) followMemory(m *harness.Member) (riseMB func() float64) {
	var samples []float64
	pids := m.Pids()
	stop := t.sampleEvery(10*time.Millisecond, func() error {
		mb, err := sumMB(pids, "status", "RssAnon", "RssShmem")
		samples = append(samples, mb)
		return err
	})
	return func() float64 {
		stop()
		return slices.Max(samples) - samples[0]
	}
}

// sampleEvery calls sample now, and then from another goroutine until stop is called. If a sample has failed, stop
// ends the trial.
func (t *trial) sampleEvery(interval time.Duration, sample func() error) (stop func()) {
	t.check(sample())
	var sampler sync.WaitGroup
	var err error
	stopping := make(chan struct{})
	sampler.Go(func() {
		for err == nil {
			select {
			case <-stopping:
				return
			case <-time.After(interval):
				err = sample()
			}
		}
	})
	end := sync.OnceFunc(func() {
		close(stopping)
		sampler.Wait()
	})
	t.Cleanup(end)
	return func() {
		end()
		t.check(err)
	}
}

// largestDiskMB is the size of the blocks in the largest data directory. A file with several links counts once.
func largestDiskMB(members []*harness.Member) (largest float64) {
	for _, m := range members {
		var blocks int64
		counted := map[uint64]bool{}
		// Errors are ignored, because files come and go during the walk.
		filepath.WalkDir(m.DataDir, func(path string, _ fs.DirEntry, _ error) error {
			var stat syscall.Stat_t
			if syscall.Lstat(path, &stat) == nil && !counted[stat.Ino] {
				counted[stat.Ino] = true
				blocks += stat.Blocks
			}
			return nil
		})
		largest = max(largest, float64(blocks)*512/1e6)
	}
	return largest
}
