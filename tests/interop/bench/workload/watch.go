package workload

// The cost and the latency of watches.

import (
	"os"
	"time"

	"bulkhead/tests/interop/bench/report"
	"bulkhead/tests/interop/harness"
)

// openWatches returns once the watches exist. Nothing is put to their keys until deliver is called, which returns
// once that many events have come.
func (t *trial) openWatches(flags ...any) (deliver func(events int) result) {
	hold := t.tempFile("holding")
	watcher := t.startLoad(t.cluster.Members, "watch", args(flags), smallPairs, "--conns", 100, "--hold-file", hold)
	watcher.awaitFile(hold)
	return func(events int) result {
		t.check(os.Remove(hold))
		r := watcher.result()
		if delivered := r.series("watch-event").Succeeded; delivered != events {
			t.Fatalf("%d events were delivered, not %d", delivered, events)
		}
		return r
	}
}

func watch(t *trial) {
	const streams = 1000
	puts := t.scaled(500)
	t.startCluster(1)
	deliver := t.openWatches("--streams", streams, "--watch-per-stream", 1, "--prefix", "--put-total", puts)
	var r result
	cpu := t.measureCPU(func() {
		r = deliver(streams * puts)
		time.Sleep(afterLastAnswer)
	})
	t.record("CPU a delivered event", "us", "0.25", cpu.usPer(streams*puts))
	t.record("events a second", "", report.NoTarget, r.series("watch-event").PerSecond)
	t.recordPercentiles(r, "watch-event")
	t.note("%v", cpu)
}

// watchers gives each watch a key of its own, so that no watch can share another's memory.
func watchers(t *trial) {
	streams, puts := t.scaled(5000), t.scaled(500)
	watches := streams * 100
	t.startCluster(1)
	beforeMB := t.memoryMB()
	deliver := t.openWatches("--streams", streams, "--watch-per-stream", 100, "--put-total", puts, "--sequential-keys",
		"--watched-key-total", watches, "--key-space-size", watches)
	afterMB := t.memoryMB()
	r := deliver(puts)
	t.record("memory a watch", "B", "0.25", (afterMB-beforeMB)*1e6/float64(watches))
	t.record("watches created a second", "", report.NoTarget, r.series("watch-create").PerSecond)
}

func watchMembers(t *trial) {
	t.startCluster(3)
	leader := t.cluster.Leader()
	leaderFirst := append([]*harness.Member{leader}, t.cluster.Others(leader)...)
	r := t.startLoad(leaderFirst, "watch-members", "--conns", 3, "--rate", 500, "--total", t.scaled(5000),
		"--val-size", 256).result()
	t.record("a put until every member's event, p50", "ms", "0.8", r.ms("slowest-event", "p50"))
	t.record("a put until every member's event, p99", "ms", "1.0", r.ms("slowest-event", "p99"))
}
