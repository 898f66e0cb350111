// Package wide is the workload of that name: many short cases, which between them make every call of etcd's API, by
// every route that a client can take. docs/benchmarking.md describes the method.
//
// cases.go lists the cases. To add a case, write a script that prepares the store, calls measure once and checks what
// is left, and give it a row there.
package wide

import (
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"bulkhead/tests/interop/bench/cpu"
	"bulkhead/tests/interop/harness"
)

// A Case is one kind of operation under one kind of load.
type Case struct {
	name           string
	target         string // The highest acceptable ratio to etcd, for CPU and latency. Empty means 1.
	cpuTarget      string // If it differs from target.
	clients, value band   // How many clients, and the bytes of a value. Zero means one client, and a small value.
	total          int    // Operations at scale 1.
	atFollower     bool   // The first client is at a follower instead of the leader.
	rpcs           string // The methods that it measures, such as "KV/Put KV/Range". A run checks that it calls them.
	script         func(*run)
}

// A Group is cases that run one after another on a new cluster of three members.
type Group struct {
	route route
	cases []Case
}

// Select returns the cases whose names match any of some patterns, which are separated by commas.
func Select(patterns string) (selected []Group) {
	for _, g := range groups {
		g.cases = slices.DeleteFunc(slices.Clone(g.cases), func(c Case) bool {
			return !slices.ContainsFunc(strings.Split(patterns, ","), func(pattern string) bool {
				matches, _ := path.Match(pattern, c.name) // A malformed pattern matches nothing.
				return matches
			})
		})
		if len(g.cases) > 0 {
			selected = append(selected, g)
		}
	}
	return selected
}

// Names lists all the cases.
func Names() (names []string) {
	for _, g := range groups {
		for _, c := range g.cases {
			names = append(names, c.name)
		}
	}
	return names
}

// Conditions are what a group runs under.
type Conditions struct {
	Server string // The program, which also runs the proxies.
	Ctl    string // Its command-line client.
	Seed   uint64
	Scale  float64
}

// A Result is what one case measured.
type Result struct {
	Case, Inputs            string
	CPUTarget, MedianTarget string
	Operations              int
	CPU                     cpu.Use // Of all the operations.
	Median, Elapsed         time.Duration
}

// Run measures each case, and reports it as it ends. A failed request or a wrong answer fails t.
func (g Group) Run(t testing.TB, conditions Conditions, report func(Result)) {
	d := &deployment{Conditions: conditions, route: g.route}
	if err := catch(func() { d.start(t) }); err != nil {
		t.Fatalf("preparing for %s: %v", g.cases[0].name, err)
	}
	for _, c := range g.cases {
		var result Result
		// Try closes the case's connections, and so ends its watches and streams.
		err := harness.Try(t, func(t testing.TB) {
			if err := catch(func() { result = runCase(t, d, c) }); err != nil {
				t.Fatal(err)
			}
		})
		if err != nil {
			t.Fatalf("%s: %v", c.name, err)
		}
		report(result)
	}
}
