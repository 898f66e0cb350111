package workload

// What the store's layout costs: reads of many keys, history, requests on the whole store, and purging.

import "bulkhead/tests/interop/bench/report"

// recordRead has four clients repeat a read for a second.
func (t *trial) recordRead(name, cpuTarget, medianTarget, request string, span int, data ...any) {
	var r result
	cpu := t.measureCPU(func() { r = t.load(t.repeatFor(1, request, span, data), "--clients", 4) })
	t.record(name+": CPU", "us", cpuTarget, cpu.usPer(r.series("repeat").Succeeded))
	t.record(name+": median", "us", medianTarget, r.us("repeat", "p50"))
}

func storeReads(t *trial) {
	data := args{"--total", 4000, "--val-size", 2000}
	t.startCluster(1)
	revision := t.fillStore(data)
	t.recordRead("count of 3,000 keys", "0.7", report.NoTarget, "count", 3000, data)
	t.recordRead("first of 3,000 keys", "0.7", report.NoTarget, "values", 3000, data, "--page-size", 1)
	t.recordRead("1,000 keys without values", "0.7", report.NoTarget, "keys", 1000, data)
	t.recordRead("100 keys with values", "1", "1", "values", 100, data)
	t.recordRead("newest of 1,000 keys", "1", "1", "newest", 1000, data)
	t.recordRead("one key", "1", "1", "key", 1, data)
	t.fillStore(data)
	t.recordRead("100 keys in the past", "1", "1", "values", 100, data, "--revision", revision)
}

func storeRewritten(t *trial) {
	data := args{"--total", 100, "--val-size", 256, "--passes", t.scaled(1000)}
	t.startCluster(1)
	t.fillStore(data)
	t.recordRead("a list", "1", "1", "values", 100, data)
}

func storeHistory(t *trial) {
	data := args{"--total", 2000, "--val-size", 256, "--passes", t.scaled(100)}
	t.startCluster(1)
	t.fillStore(data)
	resumed := t.load("replay", data, "--conns", 4, "--clients", 200)
	t.record("200 watchers of single keys resume", "ms", "0.5", resumed.series("replay").Seconds*1000)
	t.record("one watcher replays all", "ms", "0.9", t.load("replay", data, "--prefix").ms("replay", "max"))
}

func storeBulk(t *trial) {
	data := args{"--total", t.scaled(300_000), "--val-size", 1000}
	t.startCluster(1)
	revision := t.fillStore(data)
	for _, request := range []struct{ name, command string }{
		{"HashKV", "hash-kv"}, {"Snapshot", "snapshot"}, {"DeleteRange", "delete-all"},
	} {
		t.settle()
		t.record(request.name, "ms", "1", t.load(request.command, data, "--revision", revision).ms(request.command, "max"))
	}
}

func storeChurn(t *trial) {
	const txnPuts = 100
	data := args{"--total", 24_000, "--val-size", 256}
	t.startCluster(1)
	t.load("fill", data, "--clients", 6)
	r := t.load("churn", data, "--span", txnPuts, "--conns", 12, "--clients", 24, "--duration", t.scaledSeconds(35))
	r.printNotes()
	t.record("time a put, after 30 s", "us", "1.5", 1e6/(r.series("churn").PerSecond*txnPuts))
	t.record("peak size, last 10 s", "MB", report.NoTarget, r.fact("last_peak_bytes")/1e6)
	t.record("peak size, last 10 s over the 10 s before", "", "<1.25", r.fact("last_peak_bytes")/r.fact("earlier_peak_bytes"))
}
