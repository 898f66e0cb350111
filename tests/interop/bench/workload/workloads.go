// Package workload holds what scripts/bench measures. docs/benchmarking.md describes each method.
//
// To add a workload, write a function that takes a *trial, and give it a row in All. The function runs once for
// each server in each pair. It starts a cluster, loads it, and records figures; whatever it started is removed when
// it returns. trial.go, load.go and meter.go have its tools, and each other file a family of workloads.
package workload

import (
	"path"
	"slices"

	"bulkhead/tests/interop/bench/report"
)

// All lists the workloads in the order of the reports.
var All = []Workload{
	{Name: "put", run: put},
	{Name: "get", run: get},
	{Name: "latency", run: latency},
	{Name: "watch", run: watch},
	{Name: "watchers", run: watchers},
	{Name: "watch-members", run: watchMembers, Client: Go},
	{Name: "list", run: list, Client: Go},
	{Name: "restart", run: restart, Client: Go},
	{Name: "leases", run: leases, Client: Go},
	{Name: "neighbour-txns", run: neighbourTxns, Client: Go},
	{Name: "neighbour-writes", run: neighbourWrites, Client: Go},
	{Name: "neighbour-ranges", run: neighbourRanges, Client: Go},
	{Name: "neighbour-compares", run: neighbourCompares, Client: Go},
	{Name: "neighbour-sorts", run: neighbourSorts, Client: Go},
	{Name: "store-reads", run: storeReads, Client: Go},
	{Name: "store-rewritten", run: storeRewritten, Client: Go},
	{Name: "store-history", run: storeHistory, Client: Go},
	{Name: "store-bulk", run: storeBulk, Client: Go},
	{Name: "store-churn", run: storeChurn, Client: Go},
	{Name: "scan", run: scan, Client: Go},
	{Name: "defrag", run: defrag, Client: Go},
	{Name: "dead-disk", run: deadDisk, Client: Go},
	{Name: "failover", run: failover, Client: Go},
	{Name: "frozen-leader", run: frozenLeader, Client: Go},
	{Name: "slow-disks", run: slowDisks, Client: Go},
	{Name: "upgrade", run: upgrade, Client: Go},
	{Name: "migration", run: migration, Client: Go, Pairs: 5, Needs: []string{"etcd"}},
	{Name: "backup", run: backup, Client: Go},
	{Name: "archive", run: archive, Client: Go, Pairs: 1},
	{Name: "top-and-audit", run: topAndAudit, Client: Go, Pairs: 1},
	{Name: "catch-up", run: catchUp, Client: Go},
	{Name: "kubernetes", run: kubernetes, Client: Go},
	{Name: "kubernetes-busy", run: kubernetesBusy, Client: Go},
	{Name: "versions", run: versions, Client: Go},
	{Name: "idle-watchers", run: idleWatchers, Client: Go},
	{Name: "saturation", run: saturation, Client: H2load},
	{Name: report.Wide, Client: Go, Long: true, Pairs: 1}, // See Parts.
	{Name: "apiserver", run: apiServer, Client: Go, Long: true, Needs: []string{"kubernetes"}},
	{Name: "soak", run: soak, Client: Go, Long: true},
	{Name: "growth", run: growth, Client: Go, Long: true},
	{Name: "big-store", run: bigStore, Client: Go, Long: true},
	{Name: "du", run: du, Client: Go, Long: true, Pairs: 1},
}

// A Workload measures one server at a time.
type Workload struct {
	Name   string
	Client string   // The load generator that it needs. Empty if both Cpp and Go will do.
	Long   bool     // Runs only when it is named.
	Pairs  int      // The default of --pairs, if not 3.
	Needs  []string // What else scripts/bench must install for it.
	run    func(*trial)
}

// The load generators, as the figures name them.
const (
	Cpp    = "cpp"    // bulkhead-bench
	Go     = "go"     // cmd/load, on etcd's official client
	H2load = "h2load" // nghttp2's
)

// Matching returns the workloads that a name, or a pattern such as "store-*", stands for.
func Matching(pattern string) []Workload {
	return slices.DeleteFunc(slices.Clone(All), func(w Workload) bool {
		matches, _ := path.Match(pattern, w.Name) // A malformed pattern matches nothing.
		return !matches
	})
}

// Index is a workload's position in All, or -1.
func Index(name string) int {
	return slices.IndexFunc(All, func(w Workload) bool { return w.Name == name })
}
