// Package bench is scripts/bench: it runs workloads on Bulkhead and on etcd in turn, and reports the figures.
// Package workload has what is measured, and package report the tables and the chart.
package bench

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"bulkhead/tests/interop/bench/report"
	"bulkhead/tests/interop/bench/workload"
	"bulkhead/tests/interop/harness"
)

// A session is one run of the program.
type session struct {
	Options
	programs workload.Programs

	mutex   sync.Mutex      // An interruption reports from another goroutine.
	figures []report.Figure // Those of --figures, and of the workloads that have finished.
}

// Run does what the options say. After a failure or an interruption it still reports on the workloads that it
// finished. No process that it starts outlives it, even if it is killed.
func Run(o Options) (err error) {
	tools := filepath.Join(o.root, "build", "interop")
	s := &session{Options: o, programs: workload.Programs{
		BinDir:   absolute(cmp.Or(os.Getenv("BULKHEAD_BIN"), filepath.Join(o.root, "build", "bin"))),
		Etcd:     absolute(cmp.Or(os.Getenv("BULKHEAD_ETCD"), filepath.Join(tools, "etcd"))),
		ToolsDir: tools,
	}}
	if s.figures, err = report.Read(o.figuresFile); err != nil {
		return err
	}
	if o.noRun {
		return errors.Join(s.publishFigures(), s.report())
	}
	var reportErr error
	err = harness.Standalone(func(t testing.TB) {
		harness.AtExit(t, func() { reportErr = s.report() })
		if err := s.runWorkloads(t); err != nil {
			t.Fatal(err)
		}
	})
	return errors.Join(err, reportErr)
}

// absolute is for the programs' paths, since each member runs in a folder of its own. A bare name that is not in
// the current folder is left for $PATH.
func absolute(path string) string {
	if _, err := os.Stat(path); err == nil {
		path, _ = filepath.Abs(path)
	}
	return path
}

func (s *session) runWorkloads(t testing.TB) error {
	work, err := os.MkdirTemp(s.dir, "bench.")
	if err != nil {
		return err
	}
	harness.AtExit(t, func() { os.RemoveAll(work) })
	harness.TempParent = work
	if fileSystem(work) == "tmpfs" {
		fmt.Fprintf(os.Stderr, "Warning: %s is in memory, so syncs cost nothing.\n", s.dir)
	}
	setting, err := s.describe()
	if err != nil {
		return err
	}
	for _, w := range s.workloads {
		figures, err := s.runWorkload(t, w, setting)
		if err != nil {
			return err
		}
		if err := s.keep(figures); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) runWorkload(t testing.TB, w workload.Workload, setting report.Setting) (all []report.Figure, err error) {
	setting.Pairs = cmp.Or(s.pairs, w.Pairs, 3)
	if w.Name == report.Wide {
		setting.Seed = s.seed
		fmt.Fprintf(os.Stderr, "%s: --seed %d\n", w.Name, s.seed)
	}
	for _, part := range w.Parts(s.cases) {
		figures, err := s.runPairs(t, part, setting)
		if err != nil {
			return nil, err
		}
		all = append(all, figures...)
	}
	return all, nil
}

func (s *session) runPairs(t testing.TB, w workload.Workload, setting report.Setting) (all []report.Figure, err error) {
	client := s.clientOf(w)
	for pair := 1; pair <= setting.Pairs; pair++ {
		for _, server := range s.servers {
			fmt.Fprintf(os.Stderr, "%s, %d of %d: %s\n", w.Name, pair, setting.Pairs, server)
			figures, err := w.Measure(t, workload.Conditions{Programs: s.programs, Server: server, Client: client, Scale: s.scale, Seed: s.seed})
			if err != nil {
				// The reason is printed last, where it is seen.
				reason, logs, _ := strings.Cut(err.Error(), "\n")
				fmt.Fprintln(os.Stderr, logs)
				return nil, fmt.Errorf("%s on %s: %s", w.Name, server, reason)
			}
			for _, f := range figures {
				f.Workload, f.Server, f.Client, f.Pair, f.Setting = w.Name, server, client, pair, setting
				all = append(all, f)
			}
		}
	}
	return all, nil
}

// Rank orders the workloads in a report. Names that are not known come last.
func Rank(name string) int {
	if i := workload.Index(name); i >= 0 {
		return i
	}
	return len(workload.All)
}

// keep saves the figures of a workload that has just ended, so that a later failure loses none of them.
func (s *session) keep(figures []report.Figure) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.figures = report.Merge(s.figures, figures, Rank)
	if s.figuresFile != "" {
		if err := report.Write(s.figuresFile, s.figures); err != nil {
			return err
		}
	}
	return s.publishFigures()
}

func (s *session) publishFigures() error {
	if !s.publish {
		return nil
	}
	return report.Publish(filepath.Join(s.root, "docs"), s.figures, Rank)
}

func (s *session) report() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if len(s.figures) == 0 {
		return nil
	}
	fmt.Fprintln(os.Stderr)
	fmt.Print(report.Markdown(s.figures))
	if s.chartFile == "" {
		return nil
	}
	return os.WriteFile(s.chartFile, []byte(report.Chart(s.figures)), 0o644)
}
