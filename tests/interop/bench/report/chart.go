package report

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The chart's layout, in pixels.
const (
	chartWidth = 1080
	plotLeft   = 420
	plotRight  = 780
	plotTop    = 100
	rowHeight  = 24
)

// The chart paints its own background, since a page's theme need not be that of the reader's system.
const chartStyle = `
  text { font: 13px system-ui, Helvetica, Arial, sans-serif; fill: #1f2328 }
  .title { font-size: 16px } .title, .strong { font-weight: bold }
  .end { text-anchor: end } .middle { text-anchor: middle }
  .page { fill: #ffffff } .band { fill: #f3f5f7 } .grid { fill: #d1d9e0 } .ink { fill: #1f2328 }
  .faint { fill: #59636e } .met { fill: #2a78d6 } .missed { fill: #d1450f }
  @media (prefers-color-scheme: dark) {
    text, .ink { fill: #f0f6fc } .page { fill: #0d1117 } .band { fill: #181e26 } .grid { fill: #3d444d }
    .faint { fill: #9ea7b3 } .met { fill: #4493f8 } .missed { fill: #ff8a4c }
  }
`

type chart struct {
	strings.Builder
	lowest, highest float64 // The ends of the scale, as powers of ten.
}

// Chart draws the ratios that have targets, as SVG. Each bar runs from etcd's figure to Bulkhead's.
func Chart(figures []Figure) string {
	rows := slices.DeleteFunc(rowsOf(withoutWide(figures)), func(r row) bool { return math.IsNaN(r.ratio) || r.Target == NoTarget })
	// A figure's rows under different clients go together.
	rows = slices.Concat(groupBy(rows, func(r row) [2]string { return [2]string{r.Workload, r.Name} })...)
	targetsMet := len(slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.verdict != met }))
	bottom := plotTop + rowHeight*len(rows)

	c := newChart(rows)
	fmt.Fprintf(c, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">`+"\n",
		chartWidth, bottom+16)
	fmt.Fprintf(c, "<title>Bulkhead beside etcd: %d of %d ratios meet their targets</title>\n", targetsMet, len(rows))
	fmt.Fprintf(c, "<style>%s</style>\n", chartStyle)
	c.box(0, 0, chartWidth, bottom+16, "page")
	c.drawLegend()
	for y := plotTop; y < bottom; y += 2 * rowHeight {
		c.box(8, y, chartWidth-16, rowHeight, "band")
	}
	c.drawGrid(bottom)
	for i, r := range rows {
		c.drawRow(r, plotTop+rowHeight*i)
	}
	return c.String() + "</svg>\n"
}

// newChart fits the scale to the rows. It ends at 0.001, or the smallest ratios would squeeze the rest.
func newChart(rows []row) *chart {
	lowest, highest := -1.0, 0.2
	for _, r := range rows {
		_, bound := parseTarget(r.Target)
		for _, value := range []float64{r.ratio, bound} {
			if value > 0 {
				lowest, highest = min(lowest, math.Log10(value)), max(highest, math.Log10(value))
			}
		}
	}
	return &chart{lowest: max(-3, math.Floor(lowest)), highest: highest + 0.1}
}

// x is where a ratio lies on the scale.
func (c *chart) x(ratio float64) int {
	power := max(c.lowest, math.Log10(max(0, ratio)))
	return int(math.Round(plotLeft + (plotRight-plotLeft)*(power-c.lowest)/(c.highest-c.lowest)))
}

func (c *chart) text(x, y int, class, words string) {
	fmt.Fprintf(c, `<text x="%d" y="%d" class="%s">%s</text>`+"\n", x, y, class, html.EscapeString(words))
}

func (c *chart) box(x, y, width, height int, class string) {
	fmt.Fprintf(c, `<rect x="%d" y="%d" width="%d" height="%d" class="%s"></rect>`+"\n", x, y, width, height, class)
}

func (c *chart) drawLegend() {
	c.text(16, 28, "title", "Bulkhead's figure divided by etcd's")
	c.text(16, 50, "faint", "Log scale. Further left is better.")
	c.box(plotLeft, 40, 22, 12, "met")
	c.text(plotLeft+28, 50, "ink", "target met")
	c.box(plotLeft+120, 40, 22, 12, "missed")
	c.text(plotLeft+148, 50, "ink", "target missed")
	c.box(plotLeft+262, 36, 3, 20, "ink")
	c.text(plotLeft+272, 50, "ink", "target")
	c.text(plotRight+60, plotTop-10, "faint end", "ratio")
	c.text(plotRight+110, plotTop-10, "faint end", "target")
	c.text(plotRight+185, plotTop-10, "faint", "commit")
}

func (c *chart) drawGrid(bottom int) {
	for power := int(c.lowest); float64(power) < c.highest; power++ {
		ratio := math.Pow10(power)
		class, label := "grid", show(ratio, "")
		switch power {
		case 0:
			class, label = "faint", "1 (etcd)"
		case -3:
			label = "≤ 0.001"
		}
		c.box(c.x(ratio), plotTop-4, 1, bottom-plotTop+4, class)
		c.text(c.x(ratio), plotTop-10, "faint middle", label)
	}
}

func (c *chart) drawRow(r row, y int) {
	outcome := map[verdict]string{met: "met", missed: "missed"}[r.verdict]
	_, bound := parseTarget(r.Target)
	from, to := min(c.x(1), c.x(r.ratio)), max(c.x(1), c.x(r.ratio))
	c.text(16, y+17, "strong", r.Workload)
	c.text(136, y+17, "ink", r.Name)
	c.text(plotLeft-12, y+17, "faint end", r.clientLabel())
	c.box(from, y+6, max(2, to-from), 12, outcome)
	c.box(c.x(bound)-1, y+2, 3, 20, "ink")
	c.text(plotRight+60, y+17, "strong end", show(r.ratio, ""))
	c.text(plotRight+110, y+17, "faint end", r.Target)
	c.text(plotRight+118, y+17, "strong "+outcome, outcome)
	c.text(plotRight+185, y+17, "faint", r.Setting.commit())
}
