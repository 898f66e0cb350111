package workload

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"bulkhead/tests/interop/harness"
)

// args is part of a command line. Each element is printed as one word, except that an args is spliced in.
type args []any

func (a args) words() (words []string) {
	for _, element := range a {
		if nested, ok := element.(args); ok {
			words = append(words, nested.words()...)
		} else {
			words = append(words, fmt.Sprint(element))
		}
	}
	return words
}

// A job is a program that runs beside the members, until the trial ends at the latest. Each load generator is a
// process of its own, so that one client's garbage collection cannot delay another.
type job struct {
	*harness.Process
	t       *trial
	command string
	stdout  bytes.Buffer // Complete once the program has ended.
}

func (t *trial) start(program string, arguments ...any) *job {
	name, words := filepath.Base(program), args(arguments).words()
	j := &job{t: t, command: name + " " + strings.Join(words, " ")}
	cmd := exec.Command(program, words...)
	cmd.Stdout = &j.stdout
	j.Process = harness.Spawn(t, name, cmd)
	return j
}

// await waits until the job has brought a condition about.
func (j *job) await(condition func() error) {
	err := harness.PollFor(5*time.Minute, func(context.Context) error {
		if !j.Running() {
			j.t.Fatalf("%s ended early: %s", j.command, j.LogTail())
		}
		return condition()
	})
	if err != nil {
		j.t.Fatalf("%s had not begun after five minutes: %v", j.command, err)
	}
}

// awaitFile waits until the job has made a file, to say that it is ready.
func (j *job) awaitFile(path string) {
	j.await(func() error {
		_, err := os.Stat(path)
		return err
	})
}

// succeeded waits for the job to end, and says whether its exit status was 0.
func (j *job) succeeded() bool {
	for {
		select {
		case <-j.Exited():
			return j.Wait().Success()
		case <-time.After(100 * time.Millisecond):
			j.t.requireMembersRunning()
		}
	}
}

// output waits for the job to succeed, and returns what it printed.
func (j *job) output() string {
	if !j.succeeded() {
		j.t.Fatalf("%s failed: %s\n%s", j.command, j.LogTail(), &j.stdout)
	}
	return j.stdout.String()
}

// startLoad starts the trial's load generator on a command and its flags.
func (t *trial) startLoad(members []*harness.Member, command ...any) *job {
	program := t.Programs.tool("load")
	if t.Client == Cpp {
		program = t.Programs.bin("bulkhead-bench")
	}
	return t.start(program, args(command), "--endpoints", endpoints(members...), "--output", "json")
}

// startLoadUntilReady is startLoad for a command that has --ready-file. It returns once measuring has begun.
func (t *trial) startLoadUntilReady(members []*harness.Member, command ...any) *job {
	ready := t.tempFile("ready")
	j := t.startLoad(members, args(command), "--ready-file", ready)
	j.awaitFile(ready)
	return j
}

// load runs the load generator to its end, with its connections spread over all the members.
func (t *trial) load(command ...any) result {
	return t.startLoad(t.cluster.Members, command...).result()
}

// loadAt is load at one member.
func (t *trial) loadAt(m *harness.Member, command ...any) result {
	return t.startLoad([]*harness.Member{m}, command...).result()
}

// result waits for a load generator to end. Any failed request or wrong answer ends the trial.
func (j *job) result() result {
	succeeded, r := j.succeeded(), result{t: j.t}
	err := json.Unmarshal(j.stdout.Bytes(), &r)
	if !succeeded {
		problems := r.Problems
		for _, s := range r.Series {
			for text, count := range s.Errors {
				problems = append(problems, fmt.Sprintf("%d x %s", count, text))
			}
		}
		j.t.Fatalf("%s failed: %s", j.command, strings.Join(append(problems, j.LogTail()), "; "))
	}
	if err != nil {
		j.t.Fatalf("the report of %s: %v", j.command, err)
	}
	return r
}

// stop ends a load generator that runs until SIGTERM.
func (j *job) stop() result {
	j.Signal(syscall.SIGTERM)
	return j.result().printNotes()
}

// A result is a load generator's JSON report. Asking for a part that it lacks ends the trial.
type result struct {
	Series          map[string]series
	Facts           map[string]float64
	Notes, Problems []string
	t               *trial
}

// A series sums up the operations of one kind.
type series struct {
	Succeeded int
	Seconds   float64
	PerSecond float64            `json:"per_second"`
	LatencyUS map[string]float64 `json:"latency_us"`
	Errors    map[string]int
}

func lookUp[V any](t *trial, values map[string]V, name string) V {
	value, ok := values[name]
	if !ok {
		t.Fatalf("the load generator's report has no %q", name)
	}
	return value
}

func (r result) printNotes() result {
	for _, note := range r.Notes {
		r.t.note("%s", note)
	}
	return r
}

func (r result) series(name string) series { return lookUp(r.t, r.Series, name) }
func (r result) fact(name string) float64  { return lookUp(r.t, r.Facts, name) }

// us is a statistic of a series' latency, such as "p99" or "max", in microseconds.
func (r result) us(name, statistic string) float64 {
	return lookUp(r.t, r.series(name).LatencyUS, statistic)
}

// ms is us in milliseconds.
func (r result) ms(name, statistic string) float64 { return r.us(name, statistic) / 1000 }
