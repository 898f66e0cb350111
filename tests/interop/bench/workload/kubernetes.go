package workload

// The requests of Kubernetes' API servers, on three members with mutual TLS.

import (
	"os"
	"path/filepath"
	"time"

	"bulkhead/tests/interop/bench/report"
	"bulkhead/tests/interop/harness"
)

// startKubernetesCluster starts members that hold the objects, and returns the load's flags for reaching those.
func (t *trial) startKubernetesCluster() (objects args) {
	ca := harness.NewCA(t, harness.Cert{CN: "ca", RSA: true})
	t.prepareCluster(harness.Config{Size: 3, CA: ca}).Start()
	client, certs := ca.Issue(harness.Cert{CN: "client", RSA: true}), harness.TempDir(t)
	for name, pem := range map[string][]byte{"ca.crt": ca.CertPEM, "client.crt": client.CertPEM, "client.key": client.KeyPEM} {
		t.check(os.WriteFile(filepath.Join(certs, name), pem, 0o600))
	}
	// With fewer than 1,000 objects, the requests for each would wait in line.
	objects = args{"--certs", certs, "--conns", 3, "--key-space-size", max(1000, t.scaled(4000))}
	t.load("seed-objects", objects, "--clients", 30)
	t.syncDisk()
	return objects
}

// mixTargets are the targets of a mix: for its CPU, and for the time that an event or a list takes.
type mixTargets struct{ cpu, latency string }

var cpuTargetOnly = mixTargets{cpu: "0.33", latency: report.NoTarget}

func (t *trial) recordMix(targets mixTargets, length time.Duration, flags ...any) (r result) {
	cpu := t.measureCPU(func() { r = t.load("kubernetes", "--duration", length, args(flags)) })
	var operations int
	for _, kind := range []string{"small", "list", "grant", "compact"} {
		operations += r.Series[kind].Succeeded
	}
	t.record("CPU an operation", "us", targets.cpu, cpu.usPer(operations))
	t.recordPercentiles(r, "small")
	t.record("a put until its event, p50", "ms", targets.latency, r.ms("delivery", "p50"))
	t.record("a put until its event, p99", "ms", targets.latency, r.ms("delivery", "p99"))
	t.record("a list, median", "ms", targets.latency, r.ms("list", "p50"))
	t.note("%d operations and %.0f watch events; %v", operations, r.fact("watch_events"), cpu)
	return r
}

func kubernetes(t *trial) {
	t.recordMix(mixTargets{cpu: "0.45", latency: "0.7"}, t.scaledSeconds(30), t.startKubernetesCluster())
	t.record("a member's memory", "MB", report.NoTarget, t.memoryMB())
}

func kubernetesBusy(t *trial) {
	t.recordMix(cpuTargetOnly, t.scaledSeconds(30), t.startKubernetesCluster(), "--haste", 4)
}

func soak(t *trial) {
	objects := t.startKubernetesCluster()
	var memory, disk []float64
	sample := func() error {
		mb, err := largestMemoryMB(t.cluster.Members)
		memory, disk = append(memory, mb), append(disk, largestDiskMB(t.cluster.Members))
		return err
	}
	stopSampling := t.sampleEvery(t.scaledSeconds(3), sample)
	r := t.recordMix(cpuTargetOnly, t.scaledSeconds(1800), objects)
	stopSampling()
	for len(memory) < 3 { // Only the shortest runs have fewer.
		t.check(sample())
	}
	t.recordDrift("a member's memory", "MB", "<1.1", meanOfThird(memory, 2), meanOfThird(memory, 3))
	t.recordDrift("a member's disk", "MB", "<1.1", meanOfThird(disk, 2), meanOfThird(disk, 3))
	t.recordDrift("p99", "ms", "<1.25", r.ms("third2", "p99"), r.ms("third3", "p99"))
}

// recordDrift compares the last third of a run with the second. The first third is for warming up.
func (t *trial) recordDrift(name, unit, target string, second, last float64) {
	t.record(name+", last third", unit, report.NoTarget, last)
	t.record(name+", last third over second", "", target, last/second)
}

// meanOfThird counts thirds from 1.
func meanOfThird(samples []float64, third int) (mean float64) {
	part := samples[len(samples)*(third-1)/3 : len(samples)*third/3]
	for _, sample := range part {
		mean += sample / float64(len(part))
	}
	return mean
}
