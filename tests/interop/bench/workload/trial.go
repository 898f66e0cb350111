package workload

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/tests/interop/bench/report"
	"bulkhead/tests/interop/harness"
)

// Programs says where the servers and their tools are.
type Programs struct {
	BinDir   string // Bulkhead's programs.
	ToolsDir string // load, etcdctl and etcdutl.
	Etcd     string
}

// Server is the path of report.Bulkhead or report.Etcd.
func (p Programs) Server(name string) string {
	if name == report.Etcd {
		return p.Etcd
	}
	return p.bin("bulkhead")
}

func (p Programs) bin(name string) string  { return filepath.Join(p.BinDir, name) }
func (p Programs) tool(name string) string { return filepath.Join(p.ToolsDir, name) }

// Conditions are what a workload runs under.
type Conditions struct {
	Programs Programs
	Server   string // report.Bulkhead or report.Etcd.
	Client   string
	Scale    float64
	Seed     uint64
}

// Measure runs the workload once, in harness.TempParent, and leaves nothing behind. It fills in each figure's name,
// unit, target and value. A failed request or a wrong answer is an error, whose first line says what went wrong;
// the logs follow.
func (w Workload) Measure(parent testing.TB, conditions Conditions) (figures []report.Figure, err error) {
	err = harness.Try(parent, func(tb testing.TB) {
		t := &trial{TB: tb, Conditions: conditions}
		t.Cleanup(t.syncDisk) // Or the next server's syncs would pay for this server's writes.
		w.run(t)
		figures = t.figures
	})
	return figures, err
}

// A trial is one run of a workload on one server. Its methods end the run when they fail, so only the workload's
// own goroutine may call them.
type trial struct {
	testing.TB
	Conditions
	cluster *harness.Cluster
	figures []report.Figure
}

func (t *trial) check(err error) {
	if err != nil {
		t.Fatal(err)
	}
}

// scaled is count times --scale, and at least 1.
func (t *trial) scaled(count int) int {
	return max(1, int(math.RoundToEven(float64(count)*t.Scale)))
}

// scaledSeconds is scaled, as a whole number of seconds.
func (t *trial) scaledSeconds(seconds int) time.Duration {
	return time.Duration(t.scaled(seconds)) * time.Second
}

// record adds a figure to the report. report.Figure explains the target.
func (t *trial) record(name, unit, target string, value float64) {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		t.Fatalf("%q came out as %v", name, value)
	}
	t.note("%s: %.6g %s", name, value, unit)
	t.figures = append(t.figures, report.Figure{Name: name, Unit: unit, Target: target, Value: value})
}

// note prints a line of progress.
func (t *trial) note(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "    "+format+"\n", args...)
}

// startCluster starts the server whose turn it is.
func (t *trial) startCluster(size int, flags ...string) {
	t.prepareCluster(harness.Config{Size: size, Flags: flags}).Start()
}

// prepareCluster makes a cluster that has yet to be started. It kills any earlier cluster, and deletes its data.
func (t *trial) prepareCluster(config harness.Config) *harness.Cluster {
	t.discardCluster()
	config.Binary = t.Programs.Server(t.Server)
	t.cluster = harness.New(t, config)
	return t.cluster
}

func (t *trial) discardCluster() {
	if t.cluster == nil {
		return
	}
	t.cluster.Kill()
	for _, m := range t.cluster.Members {
		m.Wipe()
	}
	t.cluster = nil
}

// member is the cluster's first member, which in most workloads is the only member.
func (t *trial) member() *harness.Member { return t.cluster.Members[0] }

// requireMembersRunning lets a wait end as soon as a member has died.
func (t *trial) requireMembersRunning() {
	if t.cluster == nil {
		return
	}
	for _, m := range t.cluster.Members {
		if m.Process != nil && !m.Running() {
			t.Fatalf("member %s ended: %v", m.Name, m.Wait())
		}
	}
}

// term waits for a leader, and returns its Raft term. Each election adds to the term.
func (t *trial) term() float64 { return float64(t.cluster.Leader().Status().RaftTerm) }

// storeMB is the size that the first member reports for its store.
func (t *trial) storeMB() float64 { return float64(t.member().Status().DbSize) / 1e6 }

// endpoints is the value of --endpoints for these members.
func endpoints(members ...*harness.Member) string {
	var urls []string
	for _, m := range members {
		urls = append(urls, m.ClientURL)
	}
	return strings.Join(urls, ",")
}

// tempFile names a file that does not exist yet, and is removed after the trial.
func (t *trial) tempFile(name string) string { return filepath.Join(harness.TempDir(t), name) }

// syncDisk writes out all that is pending on the members' file system.
func (t *trial) syncDisk() {
	dir, err := os.Open(harness.TempParent)
	t.check(err)
	defer dir.Close()
	t.check(unix.Syncfs(int(dir.Fd())))
}
