package blackbox

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

const snapshotsInstalled = "snapshots installed"

// counts says how often each thing that a round must exercise happened.
type counts map[string]int

func tally(h *History) counts {
	c := counts{snapshotsInstalled: 0, "revisions": len(h.Log)}
	count := func(name string, happened bool) {
		if c[name] += 0; happened {
			c[name]++
		}
	}
	for _, op := range h.Operations {
		for _, kind := range []Kind{Get, GetLocal, Put, Delete, PutPair, Clear} {
			count(string(kind), op.Request.Kind == kind && op.Error == "")
		}
		count("swaps won", op.Response.Swapped)
		count("swaps lost", op.Request.Kind == Swap && op.Error == "" && !op.Response.Swapped)
		count("unanswered writes", !op.Request.reads() && op.Error != "")
	}
	for _, events := range h.Log {
		count("leases ended", events[0].deletes() && strings.HasPrefix(events[0].Key, leasePrefix))
	}
	for _, watch := range h.Watches {
		for _, batch := range watch.Batches {
			c["events"] += len(batch.Events)
			count("progress reports", batch.Progress != 0)
		}
	}
	return c
}

func (c counts) check() error {
	for name, count := range c {
		if count == 0 {
			return fmt.Errorf("the round proves too little: it had no %s", name)
		}
	}
	return nil
}

func (c counts) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(c)) {
		parts = append(parts, fmt.Sprint(c[name], " ", name))
	}
	return strings.Join(parts, ", ")
}
