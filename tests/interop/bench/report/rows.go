package report

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

// unknown stands for a value that was not measured, or does not apply.
var unknown = math.NaN()

type verdict int

const (
	notJudged verdict = iota
	met
	missed
)

func judge(ok bool) verdict {
	if ok {
		return met
	}
	return missed
}

// A row sums up the runs of one figure under one client.
type row struct {
	Figure                // Of the first run.
	bulkhead, etcd, ratio float64
	verdict               verdict
}

// groupBy keeps the order of the elements, and puts the groups in the order of their first elements.
func groupBy[E any, K comparable](elements []E, key func(E) K) (groups [][]E) {
	positions := map[K]int{}
	for _, element := range elements {
		position, ok := positions[key(element)]
		if !ok {
			position, positions[key(element)], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[position] = append(groups[position], element)
	}
	return groups
}

func rowsOf(figures []Figure) (rows []row) {
	for _, runs := range groupBy(figures, func(f Figure) [3]string { return [3]string{f.Workload, f.Client, f.Name} }) {
		rows = append(rows, newRow(runs))
	}
	return rows
}

func newRow(runs []Figure) row {
	own := valuesOf(Bulkhead, runs)
	r := row{Figure: runs[0], bulkhead: median(own), etcd: median(valuesOf(Etcd, runs)), ratio: unknown}
	relation, bound := parseTarget(r.Target)
	if relation == "" {
		r.ratio = medianRatio(runs)
		if r.Target != NoTarget && !math.IsNaN(r.ratio) {
			r.verdict = judge(r.ratio <= bound)
		}
	} else if len(own) > 0 {
		least, most := slices.Min(own), slices.Max(own)
		r.verdict = judge(map[string]bool{"=": least == bound && most == bound, "<": most < bound, ">": least > bound}[relation])
	}
	return r
}

// parseTarget splits a target such as "<250". The relation is empty if the bound is for the ratio.
func parseTarget(target string) (relation string, bound float64) {
	number := strings.TrimLeft(target, "=<>")
	bound, _ = strconv.ParseFloat(number, 64)
	return strings.TrimSuffix(target, number), bound
}

func valuesOf(server string, runs []Figure) (values []float64) {
	for _, f := range runs {
		if f.Server == server {
			values = append(values, f.Value)
		}
	}
	return values
}

// medianRatio divides each of Bulkhead's values by etcd's of the same pair, because a machine's speed drifts.
func medianRatio(runs []Figure) float64 {
	if runs[0].Ratio != nil {
		return *runs[0].Ratio
	}
	var ratios []float64
	for _, pair := range groupBy(runs, func(f Figure) int { return f.Pair }) {
		if own, etcd := valuesOf(Bulkhead, pair), valuesOf(Etcd, pair); len(own) > 0 && len(etcd) > 0 && etcd[0] > 0 {
			ratios = append(ratios, own[0]/etcd[0])
		}
	}
	return median(ratios)
}

func median(values []float64) float64 {
	if len(values) == 0 {
		return unknown
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// show rounds to three significant digits, or to all those before the point. Below 1 it keeps three decimals, or
// two digits if that is more, up to five decimals.
func show(value float64, unit string) string {
	if math.IsNaN(value) {
		return ""
	}
	scale := 1.0
	for _, threshold := range []float64{100, 10, 1, 0.01, 0.001} {
		if math.Abs(value) < threshold {
			scale *= 10
		}
	}
	return strings.TrimSpace(strconv.FormatFloat(math.Round(value*scale)/scale, 'f', -1, 64) + " " + unit)
}

// clients has each load generator's name in the tables, and what that name stands for.
var clients = map[string]struct{ label, program string }{
	"cpp":    {"C++", "bulkhead-bench"},
	"go":     {"Go", "etcd's Go client"},
	"h2load": {"h2load", "nghttp2's"},
}

func (r row) clientLabel() string { return clients[r.Client].label }
