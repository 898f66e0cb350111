package workload

// Puts and gets of single keys, on three members.

import (
	"time"

	"bulkhead/tests/interop/bench/report"
)

const (
	firstKey = "00000000"
	// Followers and periodic commits finish their share of the work after the last answer.
	afterLastAnswer = 300 * time.Millisecond
)

var smallPairs = args{"--key-size", 8, "--val-size", 256}

// recordCrowd records how the cluster does under 1,000 clients. The noun names one request.
func (t *trial) recordCrowd(noun, command string, flags ...any) {
	total := t.scaled(100_000)
	var r result
	cpu := t.measureCPU(func() {
		r = t.load(command, args(flags), "--conns", 100, "--clients", 1000, "--total", total)
		time.Sleep(afterLastAnswer)
	})
	t.record("CPU a "+noun, "us", "0.25", cpu.usPer(total))
	t.record(noun+"s a second", "", report.NoTarget, r.series(command).PerSecond)
	t.recordPercentiles(r, command)
	t.note("%v", cpu)
}

func (t *trial) recordPercentiles(r result, series string) {
	t.record("p50", "ms", report.NoTarget, r.ms(series, "p50"))
	t.record("p99", "ms", report.NoTarget, r.ms(series, "p99"))
}

func put(t *trial) {
	t.startCluster(3)
	t.recordCrowd("put", "put", smallPairs, "--sequential-keys", "--key-space-size", t.scaled(100_000))
	t.record("a member's memory", "MB", "1.0", t.memoryMB())
}

func get(t *trial) {
	t.startCluster(3)
	t.load("put", smallPairs, "--total", 1)
	t.recordCrowd("read", "range", firstKey, "--consistency", "l")
}

func latency(t *trial) {
	total := t.scaled(5000)
	t.startCluster(3)
	puts := t.load("put", "--target-leader", smallPairs, "--total", total, "--sequential-keys", "--key-space-size", total)
	t.record("put, median", "us", "0.7", puts.us("put", "p50"))
	gets := t.load("range", firstKey, "--target-leader", "--consistency", "l", "--total", total)
	t.record("linearizable get, median", "us", "0.7", gets.us("range", "p50"))
	time.Sleep(time.Second)
	idle := t.measureCPU(func() { time.Sleep(t.scaledSeconds(10)) })
	t.record("idle CPU a member", "%", "1.0", 100*idle.total.Seconds()/idle.elapsed.Seconds()/3)
}
