package workload

// What costs more as one member holds more keys, versions, watchers or bytes.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"bulkhead/tests/interop/bench/cpu"
	"bulkhead/tests/interop/bench/report"
	"bulkhead/tests/interop/harness"
)

const (
	largeQuota  = "--quota-backend-bytes=64000000000"
	smallBudget = "--store-memory-bytes=41943040"
	// That budget, in MB.
	withinStoreBudget = "<41.9"
	growthPageKeys    = 500
	growthRestarts    = 5
)

var growthClients = args{"--conns", 4, "--clients", 200}

// startWithinBudget starts a member for a store that is far larger than its memory.
func (t *trial) startWithinBudget() {
	flags := []string{largeQuota}
	if t.Server != report.Etcd {
		flags = append(flags, smallBudget)
	}
	t.startCluster(1, flags...)
}

// loadAndSettle is load, with the CPU that it took. That includes work left for later, such as merging files.
func (t *trial) loadAndSettle(command ...any) (r result, cpu cpuUse) {
	cpu = t.measureCPU(func() {
		r = t.load(command...)
		t.settle()
	})
	return r, cpu
}

// costUS makes a number of requests with loadAndSettle, and returns the CPU of each.
func (t *trial) costUS(command string, total int, flags ...any) float64 {
	_, cpu := t.loadAndSettle(command, "--total", total, args(flags))
	return cpu.usPer(total)
}

// storeMemoryMB is the anonymous memory of the process that has the store: the applier, or the whole of etcd.
func (t *trial) storeMemoryMB() float64 {
	pids := t.member().Pids()
	t.requireMembersRunning()
	applier := slices.IndexFunc(pids, func(pid int) bool { return cpu.ProgramName(pid) == "bulkhead-apply" })
	mb, err := sumMB([]int{pids[max(0, applier)]}, "status", "RssAnon")
	t.check(err)
	return mb
}

func growth(t *trial) {
	keys := t.scaled(1_000_000)
	if keys < 2*growthPageKeys {
		t.Fatal("growth needs a --scale of at least 0.001")
	}
	smaller := t.recordAtSize(keys, nil)
	t.recordAtSize(10*keys, smaller)
}

// recordAtSize measures a new member with this many keys. It returns the figures that should not grow with the
// size, by name, and compares each with that of a smaller store, if given.
func (t *trial) recordAtSize(keys int, smaller map[string]float64) map[string]float64 {
	figures := map[string]float64{}
	atSize := func(name string) string { return fmt.Sprintf("%s, %d keys", name, keys) }
	compare := func(name, unit string, value float64) {
		figures[name] = value
		t.record(atSize(name), unit, report.NoTarget, value)
		if smaller != nil {
			t.record(name+", larger over smaller", "", "<2", value/smaller[name])
		}
	}
	data := args{"--key-space-size", keys, "--val-size", 64}
	t.startWithinBudget()
	emptyMB := t.storeMemoryMB()
	t.record(atSize("CPU a key to fill"), "us", report.NoTarget, t.costUS("grow", keys, data, "--conns", 2, "--clients", 8))

	const lists = 20
	paged := args{data, "--page-size", growthPageKeys}
	compare("CPU for a list's first page", "us", t.costUS("first-pages", lists, paged))
	// The first time includes any merging that a first long read starts.
	again, cpu := t.loadAndSettle("first-pages", "--total", lists, paged)
	compare("CPU for a first page, the second time", "us", cpu.usPer(lists))
	laterPages := min(200, keys/growthPageKeys-1)
	compare("CPU a later page", "us",
		t.costUS("pages", laterPages, paged, "--first-page", 1, "--revision", int64(again.fact("revision"))))

	compare("CPU a get", "us", t.costUS("sample", t.scaled(100_000), data, growthClients))
	compare("CPU a put", "us", t.costUS("overwrite", t.scaled(300_000), data, growthClients))
	compare("a member's memory", "MB", t.memoryMB())
	t.record(atSize("the store's memory"), "MB", withinStoreBudget, t.storeMemoryMB()-emptyMB)

	// One restart says little, since its time depends on how long ago the store was last flushed.
	var restartsMS float64
	for round := range growthRestarts {
		if round > 0 {
			t.loadAndSettle("overwrite", "--total", t.scaled(round*23_000), data, growthClients)
		}
		restartsMS += t.crashAndRestart("--total", keys, "--val-size", 64)
	}
	compare("restart", "ms", restartsMS/growthRestarts)
	return figures
}

func versions(t *trial) {
	// The load generator's first key is as many zeros as it has bytes.
	const rounds, writtenOnce, rewritten = 3, "0000000", "00000000"
	count, reads, flags := t.scaled(100_000), t.scaled(20_000), args{"--val-size", 256, growthClients}
	t.startCluster(1)
	t.load("put", "--key-size", len(writtenOnce), "--val-size", 256, "--total", 1)
	t.loadAndSettle("put", "--total", count, "--key-size", len(rewritten), flags)
	middle := count/2 + 1 // Version N of the rewritten key is at revision N + 2.
	var one, many, past float64
	for range rounds { // The reads take turns, so that a drift in the machine's speed falls on them all.
		one += t.costUS("versions", reads, flags, "--key", writtenOnce, "--version", 1)
		many += t.costUS("versions", reads, flags, "--key", rewritten, "--version", count)
		past += t.costUS("versions", reads, flags, "--key", rewritten, "--version", middle, "--revision", middle+2)
	}
	t.record("CPU a get, one version", "us", report.NoTarget, one/rounds)
	t.record(fmt.Sprintf("CPU a get, %d versions", count), "us", report.NoTarget, many/rounds)
	t.record("CPU a get, many versions over one", "", "<1.2", many/one)
	t.record("CPU a get of the middle version", "us", report.NoTarget, past/rounds)
}

func idleWatchers(t *trial) {
	count := t.scaled(1_000_000)
	putCost := func() float64 {
		return t.costUS("put", t.scaled(100_000), "--val-size", 256, "--key-space-size", count, growthClients)
	}
	t.startCluster(1)
	putCost() // The first puts to an empty store are cheaper than later puts.
	before := putCost()
	watchers := t.startLoadUntilReady(t.cluster.Members, "idle-watchers", "--conns", 10, "--total", count)
	t.settle()
	with := putCost()
	t.record("a member's memory", "MB", report.NoTarget, t.memoryMB())
	watchers.stop()
	t.settle()
	without := (before + putCost()) / 2 // The store has grown meanwhile, so measure on both sides.
	t.record("CPU a put, no watchers", "us", report.NoTarget, without)
	t.record(fmt.Sprintf("CPU a put, %d watchers", count), "us", report.NoTarget, with)
	t.record("CPU a put, with over without", "", "<1.2", with/without)
}

func bigStore(t *trial) {
	keys, reads, values := t.scaled(1_000_000), t.scaled(20_000), args{"--val-size", 16_000}
	data := args{"--key-space-size", keys, values}
	t.startWithinBudget()
	emptyMB := t.storeMemoryMB()
	_, cpu := t.loadAndSettle("grow", data, "--sequential-keys", "--conns", 2, "--clients", 8)
	t.record("CPU to fill", "s", report.NoTarget, cpu.total.Seconds())
	t.record("the store's size", "MB", report.NoTarget, t.storeMB())
	t.record("CPU a get", "us", report.NoTarget, t.costUS("sample", reads, data, growthClients))
	t.record("a member's memory", "MB", report.NoTarget, t.memoryMB())
	t.record("the store's memory", "MB", withinStoreBudget, t.storeMemoryMB()-emptyMB)

	// The crash comes just after writes, so that there is a log to replay.
	puts := t.load("put", "--total", t.scaled(5000), values, "--key-space-size", 5000, "--clients", 20)
	t.record("a put's p99", "ms", report.NoTarget, puts.ms("put", "p99"))
	t.record("restart", "s", "<5", t.crashAndRestart("--total", keys, values)/1000)

	began := time.Now()
	joined := t.addVoter()
	t.record("time until a new member votes", "s", report.NoTarget, time.Since(began).Seconds())
	t.record("CPU of both members since their start", "s", report.NoTarget, t.totalCPU().Seconds())
	t.loadAt(joined, "sample", "--total", reads, data, growthClients)
	t.loadAt(joined, "pages", "--total", 1, "--page-size", 1, data) // Its count must be of every key.
}

// addVoter adds a learner, and promotes it once it has caught up.
func (t *trial) addVoter() *harness.Member {
	learner, id := t.cluster.Announce(true)
	learner.Launch()
	learner.WaitReadyWithin(time.Hour)
	t.promote(id)
	return learner
}

// promote makes a learner a voter, as soon as the leader allows it.
func (t *trial) promote(id uint64) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	for ; ; time.Sleep(100 * time.Millisecond) {
		_, err := t.member().Client().MemberPromote(ctx, id)
		if !errors.Is(err, rpctypes.ErrUnhealthy) && !errors.Is(err, rpctypes.ErrMemberLearnerNotReady) {
			t.check(err)
			return
		}
	}
}
