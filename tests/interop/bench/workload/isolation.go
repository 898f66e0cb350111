package workload

// A lone writer beside a heavy request.

import (
	"time"

	"bulkhead/tests/interop/bench/report"
	"bulkhead/tests/interop/harness"
)

// startWriter starts a lone client that puts every 5 ms until it is stopped, and then checks its puts.
func (t *trial) startWriter(m *harness.Member, flags ...any) *job {
	return t.startWriterAcross([]*harness.Member{m}, flags...)
}

// startWriterAcross is startWriter with puts that go to the members in turn.
func (t *trial) startWriterAcross(members []*harness.Member, flags ...any) *job {
	return t.startLoadUntilReady(members, "steady", "--conns", len(members), "--val-size", 256, args(flags))
}

func scan(t *trial) {
	data := t.bulkData(200_000_000)
	t.startCluster(3)
	t.fillStore(data)
	leader := t.cluster.Leader()
	memoryRiseMB := t.followMemory(leader)
	writer := t.startWriter(leader)
	scans := t.loadAt(leader, "scan", data, "--conns", 4, "--clients", 4, "--scans", 3)
	writes := writer.stop()
	t.record("the leader's extra memory", "MB", "0.05", memoryRiseMB())
	t.record("a lone writer's p99", "ms", "0.25", writes.ms("put", "p99"))
	t.record("time for all scans", "s", report.NoTarget, scans.series("scan").Seconds)
}

func defrag(t *trial) {
	data := args{t.bulkData(400_000_000), "--passes", 2}
	t.startCluster(1)
	t.fillStore(data)
	writer := t.startWriter(t.member())
	r := t.load("defrag")
	time.Sleep(time.Second) // For what a server goes on doing after it has answered.
	t.record("longest write stall", "ms", "0.03", writer.stop().ms("put", "max"))
	t.record("time to compact and defragment", "s", report.NoTarget, r.series("defrag").Seconds)
	t.record("size afterwards", "MB", report.NoTarget, t.storeMB())
	t.load("scan", data, "--page-size", 5000)
}
