package workload

// A new member that fetches the data, from nearby and from afar.

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"bulkhead/tests/interop/bench/report"
	"bulkhead/tests/interop/harness"
)

// Both servers have cut their logs after this many entries: --snapshot-count and --snapshot-catchup-entries, and
// some to spare.
const entriesToCutLog = 16_000

func catchUp(t *trial) {
	for _, link := range []struct {
		name, target string
		roundTrip    time.Duration
	}{{"loopback", "0.25", 0}, {"100 ms away", "1", 100 * time.Millisecond}} {
		for _, way := range []struct {
			name       string
			bytes      int
			bySnapshot bool
		}{
			{"400 MB by snapshot", 400_000_000, true},
			{"200 MB from the log", 200_000_000, false}, // Bulkhead keeps at most 256 MiB of log for followers.
		} {
			t.prepareCluster(harness.Config{Size: 1, RoundTrip: link.roundTrip}).Start()
			t.recordCatchUp(way.name+", "+link.name, link.target, t.bulkData(way.bytes), way.bySnapshot)
		}
	}
}

// recordCatchUp fills the only member, and times a learner from its start until its store has all the data.
func (t *trial) recordCatchUp(name, target string, data args, bySnapshot bool) {
	leader := t.member()
	var learner *harness.Member
	var id uint64
	if bySnapshot {
		t.loadAt(leader, "fill", data, "--clients", 6)
		t.loadAt(leader, "put", "--total", entriesToCutLog, "--clients", 100)
		learner, id = t.cluster.Announce(true)
	} else { // It joins first, since etcd soon drops the first entry of its log.
		learner, id = t.cluster.Announce(true)
		learner.Start()
		time.Sleep(time.Second) // For the leader to hear how far it has got.
		learner.Stop()
		learner.Process = nil // Or it would count as having crashed.
		t.loadAt(leader, "fill", data, "--clients", 6)
	}
	revision := leader.Status().Header.Revision
	// etcd often has the data seconds before it serves clients, since it waits out a lost first proposal.
	// That is not counted against it: this port answers from the start.
	metricsURL := harness.URL(t)
	learner.Flags = append(learner.Flags, "--listen-metrics-urls="+metricsURL)
	t.settle()
	t.syncDisk()
	// In an idle cluster, etcd's learner would never serve after its snapshot: it refuses its own first proposal as
	// "too many requests" until it has applied an entry.
	writer := t.startWriter(leader)

	cpuBefore, began := t.totalCPU(), time.Now()
	learner.Launch()
	t.check(harness.PollFor(harness.Patience+t.scaledSeconds(60), func(ctx context.Context) error {
		reached, err := readMetric(ctx, metricsURL, "etcd_debugging_mvcc_current_revision")
		if err == nil && reached < float64(revision) {
			err = fmt.Errorf("%s: the new member is at revision %.0f of %d", name, reached, revision)
		}
		return err
	}))
	t.record(name, "s", target, time.Since(began).Seconds())
	t.record(name+": CPU of both members", "s", report.NoTarget, (t.totalCPU() - cpuBefore).Seconds())
	t.record(name+": a member's memory", "MB", report.NoTarget, t.memoryMB())
	learner.WaitReady()
	t.record(name+": until it serves", "s", report.NoTarget, time.Since(began).Seconds())
	t.record(name+": a lone writer's p99", "ms", report.NoTarget, writer.stop().ms("put", "p99"))

	t.promote(id) // A learner would refuse the scan.
	t.check(harness.Poll(func(ctx context.Context) error {
		if learner.Status().IsLearner {
			return fmt.Errorf("%s has not heard of its promotion", learner.Name)
		}
		sent, err := readMetric(ctx, leader.ClientURL, "etcd_network_snapshot_send_success")
		if err == nil && (sent > 0) != bySnapshot {
			err = fmt.Errorf("%s: the leader sent %.0f snapshots", name, sent)
		}
		return err
	}))
	t.loadAt(learner, "scan", data, "--page-size", 20_000)
}

// readMetric is the value of a metric's first series, or 0 if it has none. It parses no more than that, since it
// runs beside what is being timed.
func readMetric(ctx context.Context, url, name string) (float64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	request.Header.Set("Accept-Encoding", "identity")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	_, rest, found := strings.Cut(string(text), "\n"+name)
	if err != nil || !found {
		return 0, err
	}
	line, _, _ := strings.Cut(rest, "\n")
	return strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64)
}
