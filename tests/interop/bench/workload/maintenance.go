package workload

// An operator's tasks, under a lone writer. Each server uses its own tools.

import (
	"fmt"
	"os"
	"time"

	"bulkhead/tests/interop/bench/report"
	"bulkhead/tests/interop/harness"
)

// writeWhileRolling does a step to each member in turn. The writer goes round the members, so that it meets the
// pause of each.
func (t *trial) writeWhileRolling(step func(*harness.Member)) result {
	writer := t.startWriterAcross(t.cluster.Members)
	for _, m := range t.cluster.Members {
		step(m)
		time.Sleep(300 * time.Millisecond)
	}
	return writer.stop()
}

// restartComponents takes the steps of an upgrade, and returns the longest put in milliseconds.
func (t *trial) restartComponents() (longestMS float64) {
	var elections float64
	for _, component := range []string{"wal", "apply", "raft", "api", "supervisor"} {
		termBefore := t.term()
		writes := t.writeWhileRolling(func(m *harness.Member) {
			m.ExpectExit()
			t.start(t.Programs.bin("bulkheadctl"), "component", "restart", component, "--pid", m.Pids()[0]).output()
		})
		if len(writes.Notes) > 0 { // The writer notes each retry.
			t.Fatalf("a put failed during the restart of %s", component)
		}
		t.record("longest write pause: "+component, "ms", report.NoTarget, writes.ms("put", "max"))
		longestMS = max(longestMS, writes.ms("put", "max"))
		if component != "raft" {
			elections += t.term() - termBefore
		}
	}
	t.record("elections, but for raft", "", "=0", elections)
	return longestMS
}

// restartMembers is how etcd is upgraded. It returns the longest put in milliseconds.
func (t *trial) restartMembers() float64 {
	return t.writeWhileRolling(func(m *harness.Member) {
		m.Stop()
		m.Start()
	}).ms("put", "max")
}

func upgrade(t *trial) {
	t.startCluster(3)
	t.fillStore(t.bulkData(100_000_000))
	roll := t.restartComponents
	if t.Server == report.Etcd {
		roll = t.restartMembers
	}
	t.record("longest write pause", "ms", "<250", roll())
}

// migration swaps etcd's members for Bulkhead's one at a time, and back. etcd's turn has the same stops and starts,
// with no change of program. The writer is one client of all the members, which passes over a member that is down.
func migration(t *trial) {
	t.prepareCluster(harness.Config{Size: 3})
	for _, m := range t.cluster.Members {
		m.Binary = t.Programs.Etcd
	}
	t.cluster.Start()
	t.fillStore(t.bulkData(100_000_000))
	for _, way := range []string{"swapping", "going back"} {
		writer := t.startLoadUntilReady(t.cluster.Members, "steady", "--balance", "--val-size", 256, "--retry-after", "100ms")
		var absence time.Duration
		leader := t.cluster.Leader()
		for _, m := range append(t.cluster.Others(leader), leader) {
			began := time.Now()
			m.Stop()
			m.Process = nil // It has not died.
			if way == "swapping" {
				m.Binary = t.Programs.Server(t.Server)
			} else if t.Server == report.Bulkhead {
				t.start(t.Programs.bin("bulkheadctl"), "migration", "export", "--data-dir", m.DataDir).output()
				m.Binary = t.Programs.Etcd
			}
			m.Start()
			absence = max(absence, time.Since(began))
			time.Sleep(3 * time.Second) // The client dials a member again after a second or two.
		}
		t.record(way+": longest write pause", "ms", "1", writer.stop().ms("gap", "max"))
		t.record(way+": a member's longest absence", "s", report.NoTarget, absence.Seconds())
	}
}

// measureTool runs a program, and returns its time and the largest resident size of it or any one of its children.
//
// GNU time starts the program, because the peak that the kernel reports for a child of ours would include our own
// memory from before its exec. setpriv makes the program die with GNU time, which dies with us.
func (t *trial) measureTool(command ...any) (seconds, peakMB float64) {
	file := t.tempFile("time")
	t.start("time", "-f", "%e %M", "-o", file, "setpriv", "--pdeathsig", "KILL", "--", args(command)).output()
	text, err := os.ReadFile(file)
	t.check(err)
	var kib float64
	_, err = fmt.Sscan(string(text), &seconds, &kib)
	t.check(err)
	return seconds, kib * 1024 / 1e6
}

func backup(t *trial) {
	const quota = "--quota-backend-bytes=16000000000"
	data, snapshot := t.bulkData(2_000_000_000), t.tempFile("snapshot.db")
	saver, restorer := t.Programs.bin("bulkheadctl"), t.Programs.bin("bulkheadctl")
	if t.Server == report.Etcd {
		saver, restorer = t.Programs.tool("etcdctl"), t.Programs.tool("etcdutl")
	}
	t.startCluster(1, quota)
	t.fillStore(data)

	beforeMB := t.memoryMB()
	memoryRiseMB := t.followMemory(t.member())
	writer := t.startWriter(t.member())
	seconds, peakMB := t.measureTool(saver, "snapshot", "save", "--endpoints", t.member().ClientURL, snapshot)
	writes := writer.stop()
	t.record("the member's peak memory while saving", "MB", "<300", beforeMB+memoryRiseMB())
	t.record("the saving tool's peak memory", "MB", "<300", peakMB)
	t.record("time to save", "s", report.NoTarget, seconds)
	t.record("a lone writer's p99 meanwhile", "ms", report.NoTarget, writes.ms("put", "p99"))
	info, err := os.Stat(snapshot)
	t.check(err)
	t.record("the snapshot's size", "MB", report.NoTarget, float64(info.Size())/1e6)

	restored := t.prepareCluster(harness.Config{Size: 1, Flags: []string{quota}}).Members[0]
	seconds, peakMB = t.measureTool(restorer, "snapshot", "restore", snapshot, "--name", restored.Name,
		"--data-dir", restored.DataDir, "--initial-advertise-peer-urls", restored.PeerURL,
		"--initial-cluster", restored.Name+"="+restored.PeerURL)
	t.record("the restoring tool's peak memory", "MB", "<300", peakMB)
	t.record("time to restore", "s", "1", seconds)
	restored.Launch()
	restored.WaitReadyWithin(10 * time.Minute)
	t.load("scan", data, "--page-size", 5000)
}
