// Package differential plays the same random requests to two servers and compares everything that they answer.
//
// A run is a series of rounds. Each round is generated from its seed alone, and played to a fresh one-member
// cluster of each kind. The two transcripts must be equal once mask.go has removed what cannot agree.
// A round that differs is shrunk by playing parts of it to fresh servers.
package differential

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	"bulkhead/tests/interop/harness"
)

// RoundSize is the number of requests that one pair of servers sees.
const RoundSize = 4000

const (
	// Rounds overlap because etcd leaves a watcher of the past waiting for up to 100 ms.
	parallelRounds  = 3
	laterDiffsShown = 8
)

// Small limits put the boundaries within reach of small requests. A short election makes a fresh server quick.
var serverFlags = []string{
	"--unsafe-no-fsync=true",
	"--heartbeat-interval=20",
	"--election-timeout=100",
	"--bcrypt-cost=4",
	fmt.Sprint("--max-txn-ops=", maxTxnOps),
	fmt.Sprint("--max-request-bytes=", maxRequestBytes),
}

// With one request at a time and a tiny heap, etcd otherwise spends much of its CPU scheduling and collecting.
var serverEnv = []string{"GOMAXPROCS=1", "GOGC=400"}

// Server is one side of the comparison.
type Server struct {
	Binary      string
	Flags       []string          // After the usual ones.
	DialOptions []grpc.DialOption // For its gRPC connection.
	// Front, if set, starts a proxy and returns the URL to use in place of the member's.
	Front func(testing.TB, *harness.Member) string
}

// Config describes a run.
type Config struct {
	Reference, Subject Server
	Seed               uint64        // Of the first round; the next has Seed+1.
	Requests           int           // At least this many go to each server.
	ShrinkTime         time.Duration // How long to look for a shorter sequence.
	Prefixed           bool          // The subject stores its keys under a prefix.
}

// Failure is a difference between the servers.
type Failure struct {
	Seed      uint64   // Of the round.
	Requests  []string // The shortest sequence found; the last one's answers differ.
	Reference string
	Subject   string
	Trouble   error    // A crash or a failure to start, with the server's log.
	Later     []string // Other differences in the whole round, which may only be consequences.
}

func (f *Failure) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "the servers differ; replay with -run 'Differential$' -seed=%d -requests=%d\n", f.Seed, RoundSize)
	fmt.Fprintf(&text, "shortest sequence found, for a fresh server with %s:\n", strings.Join(serverFlags, " "))
	for i, request := range f.Requests {
		fmt.Fprintf(&text, "%4d. %s\n", i+1, request)
	}
	fmt.Fprintf(&text, "reference:  %s\nunder test: %s\n", f.Reference, f.Subject)
	if f.Trouble != nil {
		fmt.Fprintf(&text, "%v\n", f.Trouble)
	}
	if len(f.Later) > 0 {
		fmt.Fprintf(&text, "later in the whole round, perhaps as a consequence:\n%s\n", strings.Join(f.Later, "\n"))
	}
	return text.String()
}

// Coverage counts the reference's answers by kind of request and outcome, such as "gRPC Put: OK".
type Coverage map[string]int

// Run compares the servers. It stops at the first round that differs.
func Run(t testing.TB, config Config) (Coverage, *Failure) {
	r := &runner{t: t, config: config, unusedAddress: harness.Address(t), coverage: Coverage{}}
	var next atomic.Int64
	var workers sync.WaitGroup
	for range parallelRounds {
		workers.Go(func() {
			for {
				round := int(next.Add(1) - 1)
				size := min(RoundSize, config.Requests-round*RoundSize)
				if size <= 0 || !r.round(config.Seed+uint64(round), size) {
					return
				}
			}
		})
	}
	workers.Wait()
	if r.failed == nil {
		return r.coverage, nil
	}
	failure := r.shrink(r.failed).failure(r.failedSeed)
	failure.Later = r.failed.laterDifferences()
	return r.coverage, failure
}

type runner struct {
	t             testing.TB
	config        Config
	unusedAddress string

	mu         sync.Mutex
	coverage   Coverage
	failed     *comparison
	failedSeed uint64
}

// round reports whether the run should go on.
func (r *runner) round(seed uint64, size int) bool {
	steps := generate(seed, size, r.unusedAddress)
	if r.config.Prefixed {
		steps = slices.DeleteFunc(steps, showsPrefix)
	}
	c := r.compare(steps)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, o := range c.reference {
		r.coverage[o.kind+": "+o.verdict()]++
	}
	if c.differs() && (r.failed == nil || seed < r.failedSeed) {
		r.failed, r.failedSeed = c, seed
	}
	return r.failed == nil
}

// comparison is what the two servers made of some steps. A transcript ends early if its server stops answering.
type comparison struct {
	steps              []step
	reference, subject []outcome
	differences        []int
	trouble            error
}

func (c *comparison) differs() bool { return len(c.differences) > 0 || c.trouble != nil }

func (r *runner) compare(steps []step) *comparison {
	c := &comparison{steps: steps}
	var referenceTrouble error
	var reference sync.WaitGroup
	reference.Go(func() { c.reference, referenceTrouble = r.play(r.config.Reference, steps) })
	c.subject, c.trouble = r.play(r.config.Subject, steps)
	reference.Wait()
	if referenceTrouble != nil {
		c.trouble = fmt.Errorf("the reference failed: %w", referenceTrouble)
	}
	for i := range min(len(c.reference), len(c.subject)) {
		if !c.reference[i].equal(c.subject[i]) || c.reference[i].broken {
			c.differences = append(c.differences, i)
		}
	}
	return c
}

func (r *runner) play(server Server, steps []step) (transcript []outcome, trouble error) {
	trouble = harness.Try(r.t, func(t testing.TB) {
		config := harness.Config{Size: 1, Binary: server.Binary, Flags: slices.Concat(serverFlags, server.Flags), Env: serverEnv}
		m := harness.New(t, config).Start().Members[0]
		url := m.ClientURL
		if server.Front != nil {
			url = server.Front(t, m)
		}
		s := newSession(t, url, server.DialOptions)
		for _, step := range steps {
			o := s.play(step)
			if transcript = append(transcript, o); o.broken {
				t.Fatalf("stopped after: %v", o)
			}
		}
	})
	return transcript, trouble
}

// culprits is the steps up to the first difference.
func (c *comparison) culprits() []step {
	if len(c.differences) == 0 {
		return c.steps
	}
	return c.steps[:c.differences[0]+1]
}

// shrink looks for a short part of a failing sequence that still fails.
func (r *runner) shrink(best *comparison) *comparison {
	if len(best.differences) == 0 {
		return best
	}
	deadline := time.Now().Add(r.config.ShrinkTime)
	without := func(from, to int) bool {
		if time.Now().After(deadline) {
			return false
		}
		steps := best.culprits()
		c := r.compare(slices.Concat(steps[:from], steps[to:]))
		if len(c.differences) > 0 {
			best = c
		}
		return len(c.differences) > 0
	}
	// Most differences need little history, so first try keeping only the end.
	for keep := 1; keep < len(best.culprits()); keep *= 4 {
		if without(0, len(best.culprits())-keep) {
			break
		}
	}
	for chunk := len(best.culprits()); chunk > 1; {
		chunk = (min(chunk, len(best.culprits())) + 1) / 2
		for from := 0; from < len(best.culprits())-1; {
			if !without(from, min(from+chunk, len(best.culprits())-1)) {
				from += chunk
			}
		}
	}
	return best
}

func (c *comparison) failure(seed uint64) *Failure {
	f := &Failure{Seed: seed, Trouble: c.trouble}
	if len(c.differences) > 0 {
		last := c.differences[0]
		for _, o := range c.reference[:last+1] {
			f.Requests = append(f.Requests, o.request())
		}
		f.Reference, f.Subject = c.reference[last].String(), c.subject[last].String()
	}
	return f
}

// laterDifferences describes the first difference of each further kind.
func (c *comparison) laterDifferences() (later []string) {
	seen := map[string]bool{}
	for _, i := range c.differences {
		reference, subject := c.reference[i], c.subject[i]
		kind := reference.kind + reference.verdict() + subject.verdict()
		if len(seen) > 0 && !seen[kind] && len(later) < laterDiffsShown {
			later = append(later, fmt.Sprintf("%4d. %.600s\n      reference:  %.600s\n      under test: %.600s",
				i+1, reference.request(), reference, subject))
		}
		seen[kind] = true
	}
	return later
}
