package report

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The published files, in docs/. The figures file is the source of the others.
const (
	publishedFigures = "performance.jsonl"
	publishedChart   = "performance.svg"
	publishedTable   = "performance-full.md"
	publishedSummary = "performance.md" // Only the part between summaryStart and summaryEnd is generated.

	summaryStart = "<!-- scripts/bench --publish writes from here -->\n"
	summaryEnd   = "<!-- to here -->\n"
)

const fullTableIntroduction = `# All performance figures

` + "`scripts/bench --publish`" + ` writes this page from [performance.jsonl](performance.jsonl); do not edit it.
[performance.md](performance.md) has the main figures and explains the losses, and [benchmarking.md](benchmarking.md)
has each workload's method. A ratio is Bulkhead's figure over etcd's. A target that is a plain number is the highest
acceptable ratio, and a target with <, > or = is for Bulkhead's own figure in every run.

`

// headlines are the rows of the short table. All are under etcd's Go client, and in all of them less is better.
var headlines = []struct{ workload, figure, label string }{
	{"put", "CPU a put", "Server CPU a put, under 1,000 clients"},
	{"get", "CPU a read", "Server CPU a linearizable read, under 1,000 clients"},
	{"latency", "put, median", "A lone client's put, median"},
	{"latency", "linearizable get, median", "A lone client's linearizable read, median"},
	{"kubernetes", "CPU an operation", "Server CPU a request in a Kubernetes mix"},
	{"kubernetes", "a put until its event, p50", "A put until its event in that mix, median"},
	{"apiserver", "the store's CPU", "Server CPU under a real kube-apiserver, for 20,000 objects"},
	{"apiserver", "the API server's update, mean", "An update's latency, as that API server reports it"},
	{"apiserver", "the API server's list, mean", "A list page's latency, as that API server reports it"},
	{"watch-members", "a put until every member's event, p50", "A put until a watcher on every member has it, median"},
	{"watch", "CPU a delivered event", "Server CPU an event, with 1,000 watchers of one prefix"},
	{"watch", "p99", "A put until its event at those watchers, p99"},
	{"watchers", "memory a watch", "Memory a watch, with 500,000"},
	{"list", "time", "A paged list of 300,000 keys"},
	{"restart", "time to the first linearizable read", "Restart with a million keys"},
	{"restart", "memory once loaded", "A member's memory with a million keys"},
	{"leases", "how late the last key goes", "Delay in expiring 20,000 leases"},
	{"neighbour-txns", "longest wait of all", "A quiet client's longest wait, beside 100 clients' large Txns"},
	{"neighbour-writes", "longest wait: event", "Its longest wait for an event, beside 120 MB of writes"},
	{"neighbour-compares", "longest wait of all", "Its longest wait, beside Txns that compare 100,000 keys"},
	{"neighbour-sorts", "longest wait of all", "Its longest wait, beside 32 clients that sort 200,000 keys"},
	{"store-reads", "count of 3,000 keys: CPU", "Server CPU to count 3,000 keys"},
	{"store-history", "200 watchers of single keys resume", "200 watchers resume 200,000 changes back"},
	{"store-bulk", "DeleteRange", "Deleting 300,000 keys at once"},
	{"store-bulk", "Snapshot", "Streaming a snapshot of those keys"},
	{"store-churn", "time a put, after 30 s", "Time a put, under constant rewriting and compaction"},
	{"scan", "the leader's extra memory", "The leader's extra memory under 200 MB ranges"},
	{"defrag", "longest write stall", "Pause in writes during compaction and defragmentation"},
	{"failover", "longest gap", "Pause in writes when the leader's processes are killed"},
	{"frozen-leader", "longest gap", "Pause in writes when the leader's machine freezes, which takes an election timeout"},
	{"dead-disk", "longest gap", "Pause in writes when the leader's disk hangs"},
	{"upgrade", "longest write pause", "Pause in writes during an upgrade (for etcd, a rolling restart)"},
	{"migration", "swapping: longest write pause", "Pause in writes while Bulkhead replaces etcd's members (for etcd, a rolling restart)"},
	{"catch-up", "400 MB by snapshot, loopback", "A new member fetches 400 MB by snapshot"},
	{"catch-up", "400 MB by snapshot, 100 ms away", "The same, over a round trip of 100 ms"},
	{"catch-up", "200 MB from the log, 100 ms away", "It fetches 200 MB of log over that link"},
	{"backup", "time to restore", "Restoring a 2 GB snapshot"},
}

// Publish merges figures into those published in the folder docs, and writes the pages and the chart again.
func Publish(docs string, latest []Figure, rank func(workload string) int) error {
	if !AtFullScale(latest) {
		return errors.New("only runs at --scale 1 are published")
	}
	old, err := Read(filepath.Join(docs, publishedFigures))
	if err != nil {
		return err
	}
	page, err := os.ReadFile(filepath.Join(docs, publishedSummary))
	if err != nil {
		return err
	}
	head, rest, _ := strings.Cut(string(page), summaryStart)
	_, tail, found := strings.Cut(rest, summaryEnd)
	if !found {
		return fmt.Errorf("%s lacks the lines %q and %q", publishedSummary, summaryStart, summaryEnd)
	}
	figures := Merge(old, latest, rank)
	return errors.Join(
		Write(filepath.Join(docs, publishedFigures), figures),
		replaceFile(filepath.Join(docs, publishedChart), Chart(figures)),
		replaceFile(filepath.Join(docs, publishedTable), fullTableIntroduction+tables(figures, true)),
		replaceFile(filepath.Join(docs, publishedSummary), head+summaryStart+"\n"+summary(figures)+"\n"+summaryEnd+tail))
}

// markLoss shows a ratio, in bold if it is above 1.
func markLoss(ratio float64) string {
	if ratio > 1 {
		return "**" + show(ratio, "") + "**"
	}
	return show(ratio, "")
}

// summary is the table of headlines.
func summary(figures []Figure) string {
	text := tableLine("Figure", "Workload", "Bulkhead", "etcd", "Ratio", "Runs", "Commit") + "|---|---|--:|--:|--:|--:|---|\n"
	text += wideHeadline(figures)
	rows := rowsOf(figures)
	var shown []Figure
	for _, h := range headlines {
		workload := "`" + h.workload + "`"
		i := slices.IndexFunc(rows, func(r row) bool { return r.Workload == h.workload && r.Name == h.figure && r.Client == "go" })
		if i < 0 {
			text += tableLine(h.label, workload, "not measured", "", "", "", "")
			continue
		}
		r := rows[i]
		if math.IsNaN(r.ratio) && r.etcd > 0 { // Its target is not a ratio.
			r.ratio = r.bulkhead / r.etcd
		}
		text += tableLine(h.label, workload, show(r.bulkhead, r.Unit), show(r.etcd, r.Unit), markLoss(r.ratio),
			fmt.Sprint(r.Setting.Pairs), r.Setting.commit())
		shown = append(shown, r.Figure)
	}
	return text + "\n" + machineLines(shown)
}
