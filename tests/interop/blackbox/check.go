package blackbox

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// checker holds a history and what is derived from it.
type checker struct {
	*History
	*timeline
	seen []time.Duration // By revision: when a watch first showed that it had been reached.
}

func newChecker(h *History) (*checker, error) {
	t, err := newTimeline(h.Log)
	if err != nil {
		return nil, err
	}
	c := &checker{History: h, timeline: t, seen: slices.Repeat([]time.Duration{math.MaxInt64}, int(t.last())+1)}
	for _, watch := range h.Watches {
		for _, batch := range watch.Batches {
			reached := batch.Progress
			for _, event := range batch.Events {
				reached = max(reached, event.Modified)
			}
			if t.has(reached) {
				c.seen[reached] = min(c.seen[reached], batch.Time)
			}
		}
	}
	for revision := t.last() - 1; revision > firstRevision; revision-- {
		c.seen[revision] = min(c.seen[revision], c.seen[revision+1])
	}
	return c, nil
}

// Check returns what is wrong with a history, at most one fault of each sort. Running out of time is one.
// If the history is not linearizable, a page that shows why is written to pagePath.
func Check(h *History, timeout time.Duration, pagePath string) error {
	c, err := newChecker(h)
	if err != nil {
		return err
	}
	return errors.Join(c.checkLinearizable(timeout, pagePath), c.checkLocalReads(), c.checkWatches(), c.checkLeases())
}

// writes indexes the operations by the mark that they would leave in the log.
type writes struct {
	byValue     map[string]Operation
	deletedAt   map[int64]bool         // By answered deletions.
	openDeletes map[string][]Operation // Unanswered deletions by key, the earliest first.
}

func indexWrites(operations []Operation) writes {
	w := writes{map[string]Operation{}, map[int64]bool{}, map[string][]Operation{}}
	for _, op := range slices.SortedFunc(slices.Values(operations), byCall) {
		switch {
		case op.Request.Value != "":
			w.byValue[op.Request.Value] = op
		case op.Request.Kind == Delete && op.Error != "":
			w.openDeletes[op.Request.Key] = append(w.openDeletes[op.Request.Key], op)
		case op.Request.Kind == Delete && len(op.Response.Found) > 0:
			w.deletedAt[op.Response.Revision] = true
		}
	}
	return w
}

func byCall(a, b Operation) int { return cmp.Compare(a.Call, b.Call) }

// inferWrites finds the author of each revision, and returns those that got no answer, as if they had got
// one when a watch first showed the revision. Other unanswered writes changed nothing.
func (c *checker) inferWrites() (inferred []Operation, err error) {
	w := indexWrites(c.Operations)
	appliedAt := map[string]int64{}
	for revision := int64(firstRevision + 1); revision <= c.last(); revision++ {
		events := c.eventsAt(revision)
		event := events[len(events)-1]
		lease := c.storeAt(revision - 1).get(event.Key).Lease
		author, known := w.byValue[event.Value]
		switch open := w.openDeletes[event.Key]; {
		case !event.deletes() && appliedAt[event.Value] != 0:
			return nil, fmt.Errorf("applied twice, at revisions %d and %d: %v", appliedAt[event.Value], revision, author)
		case !event.deletes() && known:
			if appliedAt[event.Value] = revision; author.Error == "" {
				continue
			}
		case event.deletes() && w.deletedAt[revision]:
			continue
		case event.deletes() && lease != 0:
			author = Operation{Request: Request{Kind: EndLease, Lease: lease}}
			author.Call = w.byValue[c.storeAt(revision-1).get(event.Key).Value].Call
		case event.deletes() && len(open) > 0:
			// These are alike but for when they began, and the earliest fits wherever another would.
			author, w.openDeletes[event.Key] = open[0], open[1:]
		default:
			return nil, fmt.Errorf("nobody asked for revision %d: %+v", revision, events)
		}
		author.Return, author.Response = c.seen[revision], Response{Revision: revision, Inferred: true}
		if author.Return < author.Call {
			return nil, fmt.Errorf("nobody had yet asked for revision %d when it was seen: %v", revision, author)
		}
		inferred = append(inferred, author)
	}
	return inferred, nil
}

func (c *checker) checkLinearizable(timeout time.Duration, pagePath string) error {
	operations, err := c.inferWrites()
	if err != nil {
		return err
	}
	lanes := 0
	for _, op := range c.Operations {
		lanes = max(lanes, op.Client+1)
	}
	for i := range operations {
		operations[i].Client = lanes // Their clients have moved on meanwhile.
	}
	for _, op := range c.Operations {
		if op.Error == "" && op.Request.Kind != GetLocal {
			operations = append(operations, op)
		}
	}
	var history []porcupine.Operation
	for _, op := range operations {
		history = append(history, porcupine.Operation{
			ClientId: op.Client, Input: op.Request, Call: int64(op.Call), Output: op.Response, Return: int64(op.Return),
		})
	}
	switch result, info := porcupine.CheckOperationsVerbose(c.model(), history, timeout); result {
	case porcupine.Ok:
		return nil
	case porcupine.Illegal:
		return errors.Join(fmt.Errorf("not linearizable: %v", firstLeftOut(operations, info)),
			porcupine.VisualizePath(c.model(), info, pagePath))
	default:
		return fmt.Errorf("no verdict on linearizability after %v", timeout)
	}
}

// firstLeftOut is the operation that ends first among those missing from the longest valid order.
func firstLeftOut(operations []Operation, info porcupine.LinearizationInfo) Operation {
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	operations = slices.Clone(operations)
	for _, i := range longest {
		operations[i].Return = math.MaxInt64
	}
	return slices.MinFunc(operations, func(a, b Operation) int { return cmp.Compare(a.Return, b.Return) })
}

// checkLocalReads requires that a serializable read shows the store as it was at the revision it names, and
// that this is no older than any read that the same run of the member had already answered.
func (c *checker) checkLocalReads() error {
	type run struct {
		member string
		life   int64
	}
	reads := map[run][]Operation{}
	for _, op := range c.Operations {
		if op.Error != "" || !op.Request.reads() {
			continue
		}
		if op.Request.Kind == GetLocal && !c.step(op.Response.Revision, op.Request, op.Response) {
			return fmt.Errorf("a serializable read shows a state that never was: %v", op)
		}
		if op.Life != 0 {
			reads[run{op.Member, op.Life}] = append(reads[run{op.Member, op.Life}], op)
		}
	}
	for _, called := range reads {
		slices.SortFunc(called, byCall)
		returned := slices.SortedFunc(slices.Values(called), func(a, b Operation) int { return cmp.Compare(a.Return, b.Return) })
		var newest Operation
		for _, op := range called {
			for ; returned[0].Return < op.Call; returned = returned[1:] {
				if returned[0].Response.Revision > newest.Response.Revision {
					newest = returned[0]
				}
			}
			if op.Request.Kind == GetLocal && op.Response.Revision < newest.Response.Revision {
				return fmt.Errorf("a serializable read went back in time: %v\nafter %v", op, newest)
			}
		}
	}
	return nil
}

// A deposed etcd leader sends its successor the revocations that it had decided on, for up to its request timeout.
func (c *checker) followsDeposition(seen time.Duration) bool {
	return slices.ContainsFunc(c.Depositions, func(at time.Duration) bool { return at <= seen && seen < at+7*time.Second })
}

// checkLeases requires that a lease's keys were not seen to go while its holder could count on them.
func (c *checker) checkLeases() error {
	leases := map[int64]Lease{}
	for _, lease := range c.Leases {
		leases[lease.ID] = lease
	}
	for revision := int64(firstRevision + 1); revision <= c.last(); revision++ {
		event, seen := c.eventsAt(revision)[0], c.seen[revision]
		lease := leases[c.storeAt(revision-1).get(event.Key).Lease]
		if event.deletes() && seen < lease.Until && (lease.Revoked == 0 || seen < lease.Revoked) && !c.followsDeposition(seen) {
			return fmt.Errorf("a lease ended early: %+v lost %s at revision %d, by %v", lease, event.Key, revision, seen)
		}
	}
	return nil
}
