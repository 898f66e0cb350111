// Package cpu reads how much CPU time other processes use.
package cpu

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// ProgramName is the name of the program that a process runs.
func ProgramName(pid int) string {
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	return strings.TrimSpace(string(name))
}

// Times reads each process's CPU clock. That clock is exact and includes threads that have exited, and nothing
// in /proc does both. A process that has gone is left out.
func Times(pids []int) map[int]time.Duration {
	times := map[int]time.Duration{}
	for _, pid := range pids {
		var now unix.Timespec
		clock := int32(^pid<<3 | 2) // As clock_getcpuclockid(3) makes it.
		if unix.ClockGettime(clock, &now) == nil {
			times[pid] = time.Duration(now.Nano())
		}
	}
	return times
}

// Sum is what the processes have used since they started.
func Sum(pids []int) time.Duration { return sum(Times(pids)) }

// Use is CPU time by the name of the program.
type Use map[string]time.Duration

// Between is what was used between two readings of Times.
func Between(before, after map[int]time.Duration) (Use, error) {
	if !slices.Equal(slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after))) {
		return nil, errors.New("one of a member's processes was replaced during the run, and took its CPU time with it")
	}
	use := Use{}
	for pid := range after {
		use[ProgramName(pid)] += after[pid] - before[pid]
	}
	return use, nil
}

// Total is the time of all the programs.
func (u Use) Total() time.Duration { return sum(u) }

func sum[K comparable](times map[K]time.Duration) (total time.Duration) {
	for _, used := range times {
		total += used
	}
	return total
}

// String gives each program's share.
func (u Use) String() string {
	var shares []string
	for _, name := range slices.Sorted(maps.Keys(u)) {
		shares = append(shares, fmt.Sprintf("%s %.0f%%", name, 100*float64(u[name])/float64(u.Total()+1)))
	}
	return "CPU by program: " + strings.Join(shares, " ")
}

// Settle waits until the processes together use at most a twentieth of a core for one interval.
func Settle(pids []int, interval time.Duration) error {
	deadline := time.Now().Add(15 * time.Minute)
	for before := Sum(pids); time.Now().Before(deadline); {
		time.Sleep(interval)
		after := Sum(pids)
		if after-before <= interval/20 {
			return nil
		}
		before = after
	}
	return errors.New("the members were still busy after a quarter of an hour")
}
