package blackbox

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The positions of the operations in sample.
const (
	opPut = iota
	opGet
	opSwap
	opLostSwap
	opPair
	opDelete
	opNeverApplied
	opLocalGet
	opOldGet
	opLastGet
)

var (
	a2 = KeyValue{Key: "/a", Value: "put", Created: 2, Modified: 2, Version: 1}
	a3 = KeyValue{Key: "/a", Value: "swap", Created: 2, Modified: 3, Version: 2}
	l4 = KeyValue{Key: "/l0", Value: "pair", Created: 4, Modified: 4, Version: 1, Lease: 7}
	m4 = KeyValue{Key: "/l1", Value: "pair", Created: 4, Modified: 4, Version: 1, Lease: 7}
)

func deletion(old KeyValue, revision int64) Event {
	return Event{KeyValue{Key: old.Key, Modified: revision}, old}
}

// sample is a correct history. Operation i runs from 10i+1 to 10i+5; two of those that got no answer took
// effect; and the lease expires at revision 6.
func sample() *History {
	h := &History{
		Operations: []Operation{
			opPut:          {Request: Request{Kind: Put, Key: "/a", Value: "put"}, Response: Response{Revision: 2}},
			opGet:          {Request: Request{Kind: Get, Key: "/a"}, Response: Response{Revision: 2, Found: []KeyValue{a2}}},
			opSwap:         {Request: Request{Kind: Swap, Key: "/a", Value: "swap", Revision: 2}, Error: "timeout"},
			opLostSwap:     {Request: Request{Kind: Swap, Key: "/a", Value: "lost", Revision: 2}, Response: Response{Revision: 3, Found: []KeyValue{a3}}},
			opPair:         {Request: Request{Kind: PutPair, Key: "/l0", Other: "/l1", Value: "pair", Lease: 7}, Response: Response{Revision: 4}},
			opDelete:       {Request: Request{Kind: Delete, Key: "/a"}, Error: "timeout"},
			opNeverApplied: {Request: Request{Kind: Put, Key: "/a", Value: "never"}, Error: "timeout"},
			opLocalGet:     {Request: Request{Kind: GetLocal, Key: "/a"}, Response: Response{Revision: 4, Found: []KeyValue{a3}}},
			opOldGet:       {Request: Request{Kind: Get, Key: "/", Revision: 2}, Response: Response{Revision: 5, Found: []KeyValue{a2}}},
			opLastGet:      {Request: Request{Kind: Get, Key: "/"}, Response: Response{Revision: 6}},
		},
		Log: [][]Event{
			{{KeyValue: a2}}, {{a3, a2}}, {{KeyValue: l4}, {KeyValue: m4}}, {deletion(a3, 5)}, {deletion(l4, 6), deletion(m4, 6)},
		},
		Leases: []Lease{{ID: 7, Until: 80}},
	}
	for i := range h.Operations {
		op := &h.Operations[i]
		op.Member, op.Life, op.Call, op.Return = "m1", 1, time.Duration(10*i+1), time.Duration(10*i+5)
	}
	whole := Watch{Prefix: "/", Start: 1}
	for i, at := range []time.Duration{6, 36, 46, 56, 90} {
		whole.Batches = append(whole.Batches, Batch{Time: at, Events: slices.Clone(h.Log[i])})
	}
	h.Watches = []Watch{whole, {Prefix: "/a", Start: 3, Batches: []Batch{
		{Time: 100, Events: []Event{{a3, a2}}}, {Time: 101, Progress: 4}, {Time: 102, Events: []Event{deletion(a3, 5)}}, {Time: 103, Progress: 6},
	}}}
	return h
}

func TestCheck(t *testing.T) {
	const wrongEvents, notLinearizable = "sent the wrong events", "not linearizable"
	readAgain := func(h *History, life int64) {
		op := h.Operations[opLocalGet]
		op.Life, op.Call, op.Return = life, 200, 201
		h.Operations = append(h.Operations, op)
	}
	for _, test := range []struct {
		name   string
		want   string // Empty if the history is still correct.
		change func(h *History)
	}{
		{"as it is", "", func(*History) {}},
		{"a stale read", notLinearizable + ": get /a", func(h *History) { h.Operations[opGet].Response = Response{Revision: 1} }},
		{"an old read during the write", "", func(h *History) {
			h.Operations[opGet].Response, h.Operations[opGet].Call = Response{Revision: 1}, 2
		}},
		{"a read older than a watch", notLinearizable, func(h *History) { h.Operations[opOldGet].Response.Revision = 4 }},
		{"a read from the future", notLinearizable, func(h *History) {
			h.Operations[opGet].Response = Response{Revision: 3, Found: []KeyValue{a3}}
		}},
		{"a wrong value", notLinearizable, func(h *History) { h.Operations[opGet].Response.Found[0].Value = "never" }},
		{"a wrong past", notLinearizable, func(h *History) { h.Operations[opOldGet].Response.Found[0] = a3 }},
		{"a lost write", notLinearizable, func(h *History) {
			h.Operations[opNeverApplied].Error, h.Operations[opNeverApplied].Response.Revision = "", 6
		}},
		{"two winners of a swap", notLinearizable, func(h *History) {
			h.Operations[opLostSwap].Response = Response{Revision: 3, Swapped: true, Found: []KeyValue{a2}}
		}},
		{"an unanswered swap that should have lost", notLinearizable, func(h *History) { h.Operations[opSwap].Request.Revision = 0 }},
		{"half a transaction", notLinearizable, func(h *History) { h.Log[2], h.Log[4] = h.Log[2][:1], h.Log[4][:1] }},
		{"half a lease", notLinearizable, func(h *History) { h.Log[4] = h.Log[4][:1] }},
		{"a write applied twice", "applied twice", func(h *History) {
			h.Log = append(h.Log, []Event{{KeyValue: KeyValue{Key: "/a", Value: "put", Created: 7, Modified: 7, Version: 1}}})
		}},
		{"a deletion applied twice", "nobody asked for revision 8", func(h *History) {
			a7 := KeyValue{Key: "/a", Value: "never", Created: 7, Modified: 7, Version: 1}
			h.Log = append(h.Log, []Event{{KeyValue: a7}}, []Event{deletion(a7, 8)})
		}},
		{"a write from nowhere", "nobody asked for revision 3", func(h *History) { h.Operations[opSwap].Request.Value = "other" }},
		{"a write before its request", "nobody had yet asked", func(h *History) { h.Operations[opDelete].Call = 57 }},
		{"a gap in the log", "followed revision 2", func(h *History) { h.Log = slices.Delete(h.Log, 1, 2) }},

		{"a serializable read going back", "back in time", func(h *History) { readAgain(h, 1) }},
		{"a serializable read going back after a restart", "", func(h *History) { readAgain(h, 2) }},
		{"a serializable read of no real state", "never was", func(h *History) { h.Operations[opLocalGet].Response.Found[0] = a2 }},

		{"a lease ending early", "ended early", func(h *History) { h.Leases[0].Until = 91 }},
		{"a lease that a deposed etcd ends", "", func(h *History) { h.Leases[0].Until, h.Depositions = 91, []time.Duration{80} }},
		{"a lease ending before etcd is deposed", "ended early", func(h *History) { h.Leases[0].Until, h.Depositions = 91, []time.Duration{95} }},
		{"a revoked lease", "", func(h *History) { h.Leases[0] = Lease{ID: 7, Until: 200, Revoked: 85} }},
		{"a lease ending before it is revoked", "ended early", func(h *History) { h.Leases[0] = Lease{ID: 7, Until: 200, Revoked: 95} }},

		{"a missing event", wrongEvents, func(h *History) { h.Watches[1].Batches = h.Watches[1].Batches[2:] }},
		{"a repeated event", wrongEvents, func(h *History) { h.Watches[1].Batches[1] = h.Watches[1].Batches[0] }},
		{"events out of order", wrongEvents, func(h *History) {
			h.Watches[1].Batches = []Batch{{Time: 100, Events: []Event{deletion(a3, 5), {a3, a2}}}}
		}},
		{"an event before the start", wrongEvents, func(h *History) { h.Watches[1].Start = 4 }},
		{"an event of another key", wrongEvents, func(h *History) { h.Watches[0].Prefix = "/a" }},
		{"a revision in two responses", wrongEvents, func(h *History) {
			h.Watches[1] = Watch{Prefix: "/l", Batches: []Batch{{Time: 100, Events: h.Log[2][:1]}, {Time: 101, Events: h.Log[2][1:]}}}
		}},
		{"no previous value", wrongEvents, func(h *History) { h.Watches[1].Batches[0].Events[0].Previous = KeyValue{} }},
		{"no previous value after a compaction", "", func(h *History) {
			h.Watches[1].Batches[0].Events[0].Previous, h.Compacted = KeyValue{}, 3
		}},
		{"early progress", "claimed progress to 5", func(h *History) { h.Watches[1].Batches[1].Progress = 5 }},
		{"progress going back", "reported progress 2", func(h *History) { h.Watches[1].Batches[1].Progress = 2 }},
		{"progress past the end", "the last is 6", func(h *History) { h.Watches[1].Batches[3].Progress = 7 }},
		{"a compacted watch", "", func(h *History) { h.Watches[1], h.Compacted = Watch{Start: 2, Compacted: 4}, 4 }},
		{"a compaction from nowhere", "ended by a compaction", func(h *History) { h.Watches[1] = Watch{Start: 2, Compacted: 4} }},
		{"a harmless compaction ending a watch", "ended by a compaction", func(h *History) { h.Watches[1].Compacted, h.Compacted = 4, 4 }},
	} {
		t.Run(test.name, func(t *testing.T) {
			h, page := sample(), filepath.Join(t.TempDir(), "page.html")
			test.change(h)
			err := Check(h, time.Minute, page)
			if test.want == "" {
				require.NoError(t, err)
				return
			}
			require.ErrorContains(t, err, test.want)
			if test.want == notLinearizable {
				require.FileExists(t, page)
			}
		})
	}
}

func TestCheckFailsWithoutAVerdict(t *testing.T) {
	// Every order of these reads has to be tried before the stale one can be refused.
	h := sample()
	h.Operations = append(h.Operations, slices.Repeat(h.Operations[opGet:opGet+1], 60)...)
	h.Operations[opGet].Response = Response{Revision: 1}
	require.ErrorContains(t, Check(h, 10*time.Millisecond, os.DevNull), "no verdict")
}

func TestAnIdleRoundProvesNothing(t *testing.T) {
	require.ErrorContains(t, tally(sample()).check(), "proves too little")
}
