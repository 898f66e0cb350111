// Package report keeps the figures of scripts/bench, and turns them into tables and a chart.
package report

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"regexp"
	"slices"
)

// The servers that are compared.
const (
	Bulkhead = "bulkhead"
	Etcd     = "etcd"
)

// NoTarget is the target of a figure that is only for information.
const NoTarget = "-"

// A Figure is one measurement from one run of a workload. A figures file has each as a line of JSON.
type Figure struct {
	Workload string `json:"workload"`
	Name     string `json:"figure"`
	Inputs   string `json:"inputs,omitempty"` // What the seed picked.
	Unit     string `json:"unit"`
	// The highest acceptable ratio of Bulkhead's value to etcd's, such as "0.25"; or a bound on Bulkhead's own
	// value in every run, such as "=0", ">0" or "<250"; or NoTarget.
	Target string  `json:"target"`
	Server string  `json:"server"`
	Pair   int     `json:"pair"` // The servers take turns, and the runs of one turn have the same number.
	Value  float64 `json:"value"`
	// Set only on figures copied from a table. Value is then a median, from which the ratio cannot be worked out.
	Ratio   *float64 `json:"ratio,omitempty"`
	Client  string   `json:"client"`
	Setting Setting  `json:"setting"`
}

// A Setting says where and how a figure was measured.
type Setting struct {
	Servers []string `json:"servers"` // Each server's version. Bulkhead's is made by WithCommit.
	Machine string   `json:"machine"`
	Pairs   int      `json:"pairs"`
	Scale   float64  `json:"scale"`
	Date    string   `json:"date"`
	Seed    uint64   `json:"seed,omitempty"` // Only for Wide.
}

// WithCommit adds a commit to a server's version.
func WithCommit(version, commit string) string { return version + " (commit " + commit + ")" }

var (
	commitPattern = regexp.MustCompile(`\(commit (.+)\)$`)
	targetPattern = regexp.MustCompile(`^(-|[=<>]?[0-9]*\.?[0-9]+)$`)
)

func (s Setting) commit() string {
	for _, server := range s.Servers {
		if match := commitPattern.FindStringSubmatch(server); match != nil {
			return match[1]
		}
	}
	return ""
}

// AtFullScale says whether all the figures were measured at --scale 1.
func AtFullScale(figures []Figure) bool {
	return !slices.ContainsFunc(figures, func(f Figure) bool { return f.Setting.Scale != 1 })
}

// Read reads a figures file. A file that does not exist has no figures.
func Read(path string) (figures []Figure, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for line := range bytes.Lines(bytes.TrimSpace(text)) {
		f := Figure{Value: unknown}
		if json.Unmarshal(line, &f) != nil || !f.isComplete() {
			return nil, fmt.Errorf("%s is not a file that this script wrote", path)
		}
		figures = append(figures, f)
	}
	return figures, nil
}

func (f Figure) isComplete() bool {
	return !slices.Contains([]string{f.Workload, f.Name, f.Client, f.Server}, "") && !math.IsNaN(f.Value) &&
		targetPattern.MatchString(f.Target) && f.Setting.Pairs > 0
}

// Write replaces a figures file.
func Write(path string, figures []Figure) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	for _, f := range figures {
		if err := encoder.Encode(f); err != nil {
			return err
		}
	}
	return replaceFile(path, text.String())
}

// replaceFile leaves the old text or the new, however the program ends.
func replaceFile(path, text string) error {
	if err := os.WriteFile(path+".new", []byte(text), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// A runKey names the runs that are replaced together.
type runKey struct{ workload, client string }

func (f Figure) run() runKey { return runKey{f.Workload, f.Client} }

// Merge puts new figures in place of the old figures of the same workload and client. It sorts the result by the
// rank of each workload, and then by client.
func Merge(old, latest []Figure, rank func(workload string) int) []Figure {
	replaced := map[runKey]bool{}
	for _, f := range latest {
		replaced[f.run()] = true
	}
	merged := append(slices.DeleteFunc(slices.Clone(old), func(f Figure) bool { return replaced[f.run()] }), latest...)
	slices.SortStableFunc(merged, func(a, b Figure) int {
		return cmp.Or(cmp.Compare(rank(a.Workload), rank(b.Workload)), cmp.Compare(a.Client, b.Client))
	})
	return merged
}
