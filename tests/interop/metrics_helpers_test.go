package interop

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"bulkhead/tests/interop/harness"

	"github.com/stretchr/testify/require"
)

// exposition is one scrape. Series are spelt as they were served, so that a bucket's bound is compared as text.
type exposition struct {
	text   string
	types  map[string]string
	series map[string]float64
}

func scrape(t testing.TB, url string) exposition {
	t.Helper()
	reply := httpGet(t, url+"/metrics")
	require.Equal(t, http.StatusOK, reply.status)
	e := exposition{reply.body, map[string]string{}, map[string]float64{}}
	for line := range strings.Lines(reply.body) {
		words := strings.Fields(line)
		if strings.HasPrefix(line, "# TYPE ") {
			e.types[words[2]] = words[3]
		} else if !strings.HasPrefix(line, "#") {
			name := line[:strings.LastIndexByte(line, ' ')]
			if _, twice := e.series[name]; twice {
				t.Fatalf("%s was served twice", name)
			}
			e.series[name] = must(strconv.ParseFloat(words[len(words)-1], 64))(t)
		}
	}
	return e
}

// sum adds the series of `name{a="b",c="d"}` that have those labels, and perhaps others. Without any it is -1.
func (e exposition) sum(selector string) float64 {
	name, labels, _ := strings.Cut(strings.TrimSuffix(selector, "}"), "{")
	total, found := 0.0, false
	for series, value := range e.series {
		itsName, itsLabels, _ := strings.Cut(series, "{")
		lacks := func(label string) bool { return !strings.Contains(itsLabels, label) }
		if itsName == name && !slices.ContainsFunc(strings.Split(labels, ","), lacks) {
			total, found = total+value, true
		}
	}
	if !found {
		return -1
	}
	return total
}

// awaitMetrics waits for a scrape in which each selector's sum is as wanted: "== 3" or "> 0.5".
func awaitMetrics(t testing.TB, url string, wanted ...string) (last exposition) {
	t.Helper()
	harness.Eventually(t, "metrics", func(context.Context) error {
		last = scrape(t, url)
		for _, condition := range wanted {
			words := strings.Fields(condition)
			require.Contains(t, []string{"==", ">"}, words[1])
			got, want := last.sum(words[0]), must(strconv.ParseFloat(words[2], 64))(t)
			if (words[1] == "==" && got != want) || (words[1] == ">" && got <= want) {
				return fmt.Errorf("want %s, got %v", condition, got)
			}
		}
		return nil
	})
	return last
}

// freeze stops one of a member's daemons until the result is called.
func freeze(t testing.TB, m *harness.Member, program string) (thaw func()) {
	pid := pidOfProgram(t, m, program)
	require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	return func() { require.NoError(t, syscall.Kill(pid, syscall.SIGCONT)) }
}
