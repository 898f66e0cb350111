package workload

// A quiet client beside heavy clients. All are at the leader of three members.

import (
	"time"

	"bulkhead/tests/interop/bench/report"
	"bulkhead/tests/interop/harness"
)

// A neighbour is a heavy load.
type neighbour struct {
	target       string // For each of the quiet client's longest waits.
	stored       args   // What the members hold beforehand, if anything.
	load         args
	idleWatchers int // Of the quiet client.
}

// repeatFor is the load's command for making a request again and again, each time on span keys of the data.
func (t *trial) repeatFor(seconds int, request string, span int, data args) args {
	duration := time.Duration(float64(seconds) * t.Scale * float64(time.Second))
	return args{"repeat", "--request", request, "--span", span, "--duration", duration, data}
}

func (t *trial) recordBeside(n neighbour) {
	page := args{"--key-prefix", "quiet/page/", "--total", 500, "--val-size", 256}
	t.startCluster(3)
	t.load("fill", page)
	if n.stored != nil {
		t.fillStore(n.stored)
	}
	leader, termBefore := t.cluster.Leader(), t.term()
	quiet := t.startLoadUntilReady([]*harness.Member{leader}, "quiet", page, "--ttl", 3, "--idle-watchers", n.idleWatchers)
	heavy := t.loadAt(leader, n.load, "--conns", 12).printNotes()
	time.Sleep(afterLastAnswer)
	waits := quiet.stop()

	for _, kind := range []string{"put", "get", "renewal", "page", "event"} {
		t.record("longest wait: "+kind, "ms", n.target, waits.ms(kind, "max"))
	}
	t.record("longest wait of all", "ms", report.NoTarget, waits.ms("quiet", "max"))
	for _, s := range heavy.Series {
		t.record("the neighbour's requests a second", "", report.NoTarget, s.PerSecond)
	}
	elections, leasesLost := t.term()-termBefore, waits.fact("leases_lost")
	t.record("elections", "", "=0", elections)
	t.record("renewed leases lost", "", "=0", leasesLost)
	if t.Server == report.Bulkhead && elections+leasesLost > 0 {
		t.Fatalf("the neighbour caused %.0f elections, and the loss of %.0f renewed leases", elections, leasesLost)
	}
}

func neighbourTxns(t *trial) {
	keys := args{"--total", 100_000, "--val-size", 32}
	t.recordBeside(neighbour{target: "1", load: args{t.repeatFor(5, "puts", 100, keys), "--clients", 100}})
}

func neighbourWrites(t *trial) {
	t.recordBeside(neighbour{target: "1", idleWatchers: t.scaled(20_000),
		load: args{"fill", t.bulkData(120_000_000), "--clients", 12}})
}

func neighbourRanges(t *trial) {
	data := args{"--total", 2500, "--val-size", 4000}
	t.recordBeside(neighbour{target: "0.5", stored: data, load: args{t.repeatFor(5, "values", 1250, data), "--clients", 10}})
}

func neighbourCompares(t *trial) {
	keys := t.scaled(100_000)
	data := args{"--total", keys, "--val-size", 64}
	t.recordBeside(neighbour{target: "1", stored: data, load: t.repeatFor(5, "compares", keys, data)})
}

func neighbourSorts(t *trial) {
	keys := t.scaled(200_000)
	data := args{"--total", keys, "--val-size", 64}
	t.recordBeside(neighbour{target: "0.25", stored: data, load: args{t.repeatFor(5, "newest", keys, data), "--clients", 32}})
}
