package workload

// Every request by every route. Package wide has the cases.

import (
	"os"
	"path/filepath"
	"time"

	"bulkhead/tests/interop/bench/report"
	"bulkhead/tests/interop/bench/wide"
)

// Parts splits a workload into the pieces on which the servers take turns. Only wide has several: one for each
// cluster that the cases matching the patterns need.
func (w Workload) Parts(cases string) (parts []Workload) {
	if w.Name != report.Wide {
		return []Workload{w}
	}
	for _, group := range wide.Select(cases) {
		w.run = func(t *trial) {
			group.Run(t, wide.Conditions{Server: t.Programs.Server(t.Server), Ctl: t.ctlProgram(), Seed: t.Seed, Scale: t.Scale}, t.recordCase)
		}
		parts = append(parts, w)
	}
	return parts
}

// ctlProgram prefers an etcdctl that lies beside etcd, which may not be the etcd of the build tree.
func (t *trial) ctlProgram() string {
	if t.Server == report.Bulkhead {
		return t.Programs.bin("bulkheadctl")
	}
	beside := filepath.Join(filepath.Dir(t.Programs.Etcd), "etcdctl")
	if _, err := os.Stat(beside); err == nil {
		return beside
	}
	return t.Programs.tool("etcdctl")
}

func (t *trial) recordCase(r wide.Result) {
	cpuUS, medianUS := r.CPU.Total().Seconds()*1e6/float64(r.Operations), r.Median.Seconds()*1e6
	t.note("%s (%s): CPU %.1f us, median %.1f us, %d in %v", r.Case, r.Inputs, cpuUS, medianUS, r.Operations, r.Elapsed.Round(time.Millisecond))
	t.note("    %v", r.CPU)
	t.figures = append(t.figures,
		report.Figure{Name: r.Case + ": CPU", Inputs: r.Inputs, Unit: "us", Target: r.CPUTarget, Value: cpuUS},
		report.Figure{Name: r.Case + ": median", Inputs: r.Inputs, Unit: "us", Target: r.MedianTarget, Value: medianUS})
}
