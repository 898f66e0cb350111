package report

import (
	"fmt"
	"slices"
	"strings"
)

func tableLine(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// Markdown is a table of all the figures, and then a list of how they were measured.
func Markdown(figures []Figure) string { return tables(figures, false) }

func tables(figures []Figure, withCommits bool) (text string) {
	if others := withoutWide(figures); len(others) > 0 {
		text = table(others, withCommits) + "\n"
	}
	return text + wideTable(figures) + settings(figures)
}

func table(figures []Figure, withCommits bool) string {
	heading := []string{"Workload", "Figure", "Client", "Bulkhead", "etcd", "Ratio", "Target", "Met"}
	alignment := "|---|---|---|--:|--:|--:|--:|---|"
	if withCommits {
		heading, alignment = append(heading, "Commit"), alignment+"---|"
	}
	text := tableLine(heading...) + alignment + "\n"
	for _, r := range rowsOf(figures) {
		cells := append([]string{r.Workload, r.Name, r.clientLabel()}, r.results()...)
		if withCommits {
			cells = append(cells, r.Setting.commit())
		}
		text += tableLine(cells...)
	}
	return text
}

// results are the cells for both servers' figures, the ratio, the target and the verdict.
func (r row) results() []string {
	return []string{show(r.bulkhead, r.Unit), show(r.etcd, r.Unit), show(r.ratio, ""), r.targetText(),
		map[verdict]string{met: "yes", missed: "**no**"}[r.verdict]}
}

func (r row) targetText() string {
	if r.Target == NoTarget {
		return ""
	}
	return r.Target
}

func settings(figures []Figure) string {
	var generators []string
	for _, f := range figures {
		generators = append(generators, clients[f.Client].label+" is "+clients[f.Client].program)
	}
	slices.Sort(generators)
	text := settingLines(figures, "Servers", func(s Setting) string { return strings.Join(s.Servers, "; ") }) +
		"- Load, on the same machine: " + strings.Join(slices.Compact(generators), "; ") + "\n" +
		machineLines(figures) +
		settingLines(figures, "Runs of each server", func(s Setting) string {
			return fmt.Sprintf("%d, at scale %g, on %s; figures are medians", s.Pairs, s.Scale, s.Date)
		})
	if !AtFullScale(figures) || !slices.ContainsFunc(figures, func(f Figure) bool { return f.Setting.Pairs >= 3 }) {
		text += "- This is only a quick look: the targets are for three or more pairs at scale 1.\n"
	} else if slices.ContainsFunc(figures, func(f Figure) bool { return f.Setting.Pairs < 3 }) {
		text += "- The workloads with fewer than three runs are only a quick look.\n"
	}
	return text
}

func machineLines(figures []Figure) string {
	return settingLines(figures, "Machine", func(s Setting) string { return s.Machine })
}

// settingLines has a list item for each value that one aspect of the settings takes. If there are several values,
// each item names its workloads.
func settingLines(figures []Figure, title string, aspect func(Setting) string) (text string) {
	groups := groupBy(figures, func(f Figure) string { return aspect(f.Setting) })
	for _, group := range groups {
		text += "- " + title + ": " + aspect(group[0].Setting)
		if len(groups) > 1 {
			var names []string
			for _, runs := range groupBy(group, Figure.run) {
				names = append(names, fmt.Sprintf("%s (%s)", runs[0].Workload, runs[0].Client))
			}
			text += ", for: " + strings.Join(names, ", ")
		}
		text += "\n"
	}
	return text
}
