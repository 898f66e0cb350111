package workload

// What Bulkhead's own tools cost. etcd has none of them, so its turn records nothing.

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"bulkhead/tests/interop/bench/report"
)

// addedCPU is the percentage that a feature adds to the members' CPU for a load. The two sides take turns on one
// cluster, because the difference is smaller than the machine's drift.
func (t *trial) addedCPU(load func(), turnOn func() (turnOff func())) float64 {
	measure := func(on bool) float64 {
		if on {
			defer turnOn()()
		}
		t.settle()
		return t.measureCPU(func() {
			load()
			time.Sleep(afterLastAnswer)
		}).total.Seconds()
	}
	load()
	ratios := make([]float64, t.scaled(21))
	for i := range ratios {
		onFirst := i%2 == 0
		first, second := measure(onFirst), measure(!onFirst)
		if ratios[i] = second / first; onFirst {
			ratios[i] = first / second
		}
	}
	slices.Sort(ratios)
	t.note("ratios: %.3f", ratios)
	return 100 * (ratios[len(ratios)/2] - 1)
}

// crowd is the load of the workloads put and get. It compacts, so that each round finds the same store.
func (t *trial) crowd(command ...any) func() {
	return func() {
		t.load(args(command), "--conns", 100, "--clients", 1000, "--total", t.scaled(20_000))
		_, err := t.member().Client().Compact(context.Background(), t.member().Status().Header.Revision)
		if err != nil && !strings.Contains(err.Error(), "compacted") {
			t.Fatal(err)
		}
	}
}

func (t *trial) crowdOfWriters() func() {
	return t.crowd("put", smallPairs, "--sequential-keys", "--key-space-size", 10_000)
}

func (t *trial) startCtl(arguments ...any) *job {
	return t.start(t.Programs.bin("bulkheadctl"), args(arguments))
}

func (t *trial) startArchiver(dir string) *job {
	archiver := t.startCtl("archive", dir, "--endpoints", endpoints(t.cluster.Members...))
	archiver.WaitForLog("saved a base")
	return archiver
}

func archive(t *trial) {
	if t.Server == report.Etcd {
		return
	}
	t.startCluster(3)
	archiving := func() func() {
		archiver := t.startArchiver(t.tempFile("archive"))
		return func() { archiver.Terminate() }
	}
	t.record("CPU added to a put, under 1,000 clients", "%", "<5", t.addedCPU(t.crowdOfWriters(), archiving))
	t.record("CPU added to a put, under one client", "%", "<5",
		t.addedCPU(func() { t.load("put", smallPairs, "--total", t.scaled(1000)) }, archiving))

	t.startCluster(3)
	dir, total := t.tempFile("archive"), t.scaled(1_000_000)
	archiver := t.startArchiver(dir)
	use := t.measureCPUOf(archiver.Pids, func() {
		t.load("put", smallPairs, "--key-space-size", total/4+1, "--conns", 100, "--clients", 1000, "--total", total)
	})
	t.record("the archiver's own CPU a put", "us", report.NoTarget, use.usPer(total))
	archiver.await(func() error {
		if status := t.startCtl("archive", "status", dir, "-wjson").output(); !strings.Contains(status,
			fmt.Sprintf(`"last_revision":%d`, total+1)) {
			return fmt.Errorf("the archive has %s", status)
		}
		return nil
	})
	archiver.Terminate()
	t.discardCluster()
	// Finding one key's history replays the whole log, and writes next to nothing.
	seconds, _ := t.measureTool(t.Programs.bin("bulkheadctl"), "history", firstKey, "--archive", dir)
	t.record("changes replayed a second", "", ">100000", float64(total)/max(seconds, 0.01))
	seconds, peakMB := t.measureTool(t.Programs.bin("bulkheadctl"), "snapshot", "restore", dir,
		"--to-revision", total+1, "--data-dir", t.tempFile("restored"))
	t.record("changes a second, over a whole restore", "", report.NoTarget, float64(total)/max(seconds, 0.01))
	t.record("the restoring tool's peak memory", "MB", "<300", peakMB)
}

func topAndAudit(t *trial) {
	if t.Server == report.Etcd {
		return
	}
	settings := t.tempFile("settings")
	t.check(os.WriteFile(settings, nil, 0o600))
	t.startCluster(1, "--environment-file="+settings)
	top := func() func() {
		top := t.startCtl("top", "--clients", "--keys", "--endpoints", t.member().ClientURL)
		return func() { top.Kill() }
	}
	t.record("CPU that top adds to a put", "%", "<2", t.addedCPU(t.crowdOfWriters(), top))
	t.record("CPU that top adds to a read", "%", "<2", t.addedCPU(t.crowd("range", firstKey, "--consistency", "l"), top))
	reload := func(text string) {
		t.check(os.WriteFile(settings, []byte(text), 0o600))
		t.startCtl("reload", "--data-dir", t.member().DataDir).output()
	}
	t.record("CPU that the audit log adds to a put", "%", report.NoTarget, t.addedCPU(t.crowdOfWriters(), func() func() {
		reload("ETCD_AUDIT_LOG=" + t.tempFile("audit.log"))
		return func() { reload("") }
	}))
}

func du(t *trial) {
	if t.Server == report.Etcd {
		return
	}
	total := t.scaled(10_000_000)
	t.startCluster(1, "--quota-backend-bytes=16000000000")
	t.fillStore("--key-size", 40, "--val-size", 32, "--total", total)
	t.settle()
	// No key has this separator, so each is a group of its own, which is the most work.
	measure := func(flags ...any) (seconds, peakMB float64) {
		return t.measureTool(t.Programs.bin("bulkheadctl"), "du", "--separator=#", args(flags))
	}
	memoryRiseMB := t.followMemory(t.member())
	writer := t.startWriter(t.member())
	seconds, _ := measure("--endpoints", t.member().ClientURL)
	writes := writer.stop()
	t.record("time for a running member", "s", report.NoTarget, seconds)
	t.record("the member's extra memory", "MB", "<50", memoryRiseMB())
	t.record("a lone writer's p99 meanwhile", "ms", report.NoTarget, writes.ms("put", "p99"))

	snapshot := t.tempFile("snapshot.db")
	t.startCtl("snapshot", "save", snapshot, "--endpoints", t.member().ClientURL).output()
	seconds, peakMB := measure("--snapshot", snapshot)
	t.record("time for a snapshot", "s", report.NoTarget, seconds)
	t.record("the tool's peak memory", "MB", "<300", peakMB)
}
