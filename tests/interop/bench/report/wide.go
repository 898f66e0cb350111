package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// Wide names the workload whose hundreds of figures have a table of their own, and are left out of the chart.
const Wide = "wide"

func isWide(f Figure) bool { return f.Workload == Wide }

func withoutWide(figures []Figure) []Figure { return slices.DeleteFunc(slices.Clone(figures), isWide) }

// wideRows puts the highest ratio first.
func wideRows(figures []Figure) []row {
	rows := rowsOf(slices.DeleteFunc(slices.Clone(figures), func(f Figure) bool { return !isWide(f) }))
	slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(b.ratio, a.ratio) })
	return rows
}

// A score sums up the rows that have a ratio.
type score struct {
	ratios, losses, misses int
	geometricMean          float64
}

// wideTarget is the highest acceptable geometric mean of all the cases.
const wideTarget = 0.33

func scoreOf(rows []row) (s score) {
	var logs float64
	for _, r := range rows {
		if math.IsNaN(r.ratio) {
			continue
		}
		s.ratios++
		logs += math.Log(r.ratio)
		if r.ratio > 1 {
			s.losses++
		}
		if r.verdict == missed {
			s.misses++
		}
	}
	s.geometricMean = math.Exp(logs / float64(s.ratios))
	return s
}

// wideTable is empty if that workload was not run.
func wideTable(figures []Figure) string {
	rows := wideRows(figures)
	if len(rows) == 0 {
		return ""
	}
	text := tableLine("Case of `wide`", "Inputs", "Bulkhead", "etcd", "Ratio", "Target", "Met") + "|---|---|--:|--:|--:|--:|---|\n"
	for _, r := range rows {
		text += tableLine(append([]string{r.Name, r.Inputs}, r.results()...)...)
	}
	text += fmt.Sprintf("\n`wide` ran with `--seed %d`.", rows[0].Setting.Seed)
	if s := scoreOf(rows); s.ratios > 0 {
		text += fmt.Sprintf(" The geometric mean of its %d ratios is **%s** (the target for all cases is %g). Ratios above 1: %d. Missed targets: %d.",
			s.ratios, show(s.geometricMean, ""), wideTarget, s.losses, s.misses)
	}
	return text + "\n\n"
}

// wideHeadline is that workload's line in the short table, if it has ratios.
func wideHeadline(figures []Figure) string {
	rows := wideRows(figures)
	s := scoreOf(rows)
	if s.ratios == 0 {
		return ""
	}
	label := fmt.Sprintf("CPU and latency of every kind of request: the geometric mean of %d ratios, with %d above 1", s.ratios, s.losses)
	return tableLine(label, "`"+Wide+"`", "", "", markLoss(s.geometricMean), fmt.Sprint(rows[0].Setting.Pairs), rows[0].Setting.commit())
}
