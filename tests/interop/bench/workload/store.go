package workload

// A member that holds many keys or leases.

import (
	"time"

	"bulkhead/tests/interop/bench/report"
)

// bulkData is the flags for about this many bytes, times --scale, in values of 4,000 bytes.
func (t *trial) bulkData(bytes int) args {
	const valueBytes = 4000
	return args{"--val-size", valueBytes, "--total", t.scaled(bytes / valueBytes)}
}

// fillStore writes the data, and returns its revision once every member has it and the disk is quiet.
func (t *trial) fillStore(data ...any) (revision int64) {
	r := t.load("fill", args(data), "--conns", len(t.cluster.Members), "--clients", 6)
	t.syncDisk() // Or the next step's syncs would pay for the filling.
	time.Sleep(time.Second)
	return int64(r.fact("revision"))
}

// crashAndRestart kills the only member and starts it again. It returns the milliseconds from that start until a
// linearizable read of the data's last key is answered.
func (t *trial) crashAndRestart(data ...any) float64 {
	t.member().Kill()
	reader := t.startLoadUntilReady(t.cluster.Members, "first-read", args(data))
	started := time.Now()
	t.member().Launch()
	answeredUS := reader.result().fact("answered_at_us")
	t.member().WaitReady()
	return (answeredUS - float64(started.UnixMicro())) / 1000
}

func list(t *trial) {
	data := args{"--val-size", 256, "--total", t.scaled(300_000)}
	t.startCluster(1)
	t.fillStore(data)
	var r result
	cpu := t.measureCPU(func() { r = t.load("list", data, "--page-size", 500, "--conns", 2) })
	t.record("time", "s", "0.1", r.series("list").Seconds)
	t.record("the member's CPU", "s", report.NoTarget, cpu.total.Seconds())
	t.note("writes meanwhile: %.0f; %v", r.fact("writes"), cpu)
}

func restart(t *trial) {
	data := args{"--key-size", 64, "--val-size", 256, "--total", t.scaled(1_000_000)}
	t.startCluster(1)
	// Either server cuts its log every 10,000 entries. Large transactions alone would not get that far, and etcd
	// would read the whole store from its log again.
	t.load("fill", data, "--clients", 6, "--singles", t.scaled(20_000))
	t.record("time to the first linearizable read", "ms", "0.3", t.crashAndRestart(data))
	time.Sleep(time.Second) // For what a server goes on loading after it has answered.
	t.record("memory once loaded", "MB", "0.3", t.memoryMB())
	t.load("scan", data, "--page-size", 100_000)
}

func leases(t *trial) {
	t.startCluster(1)
	r := t.load("leases", "--total", t.scaled(20_000), "--ttl", 8, "--val-size", 256, "--conns", 10, "--clients", 200)
	t.record("how late the last key goes", "ms", "0.05", r.fact("last_key_late_us")/1000)
	t.record("the most that any key is late", "ms", report.NoTarget, r.ms("lateness", "max"))
	t.note("granting took %g s", r.series("grant").Seconds)
}
