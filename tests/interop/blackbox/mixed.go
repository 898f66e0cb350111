package blackbox

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"bulkhead/tests/interop/harness"
)

// In a mixed cluster these have each program check the other's hashes. An alarm would stop the round's writes.
var hashCheckFlags = []string{"--corrupt-check-time=1s", "--feature-gates=CompactHashCheck=true", "--compact-hash-check-time=1s"}

func (r *round) isMixed() bool { return r.options.Etcd != "" }

// mix makes about half of a new etcd cluster Bulkhead's.
func (r *round) mix(random *rand.Rand) {
	for _, m := range r.seated[:len(r.seated)/2+random.IntN(2)] {
		m.AwaitClusterVersion()
		m.Stop()
		m.Binary = harness.ServerBinary()
		r.launch(m)
		r.awaitRecovery()
	}
}

// swapProgram kills the victim, and has the other program take over its files.
func swapProgram(r *round, victim *harness.Member, random *rand.Rand) {
	killMember(r, victim, random)
	if victim.Binary == r.options.Etcd {
		victim.Binary = harness.ServerBinary()
	} else {
		victim.ExportTo(r.options.Etcd)
	}
	r.note("  it now runs %s", victim.Binary)
}

// makeBulkhead swaps a member that runs etcd, for a fault that only Bulkhead is sure to notice.
func (r *round) makeBulkhead(m *harness.Member, random *rand.Rand) {
	if m.Binary == r.options.Etcd {
		swapProgram(r, m, random)
		r.launch(m)
		r.awaitRecovery()
	}
}

// damageMixedStore has the victim rebuild its store where a majority without it runs Bulkhead. Elsewhere no majority
// can vouch for the data, and it is replaced.
func damageMixedStore(r *round, victim *harness.Member, random *rand.Rand) {
	r.makeBulkhead(victim, random)
	id := victim.ID()
	others := slices.DeleteFunc(r.cluster.Others(victim), func(m *harness.Member) bool { return m.Binary == r.options.Etcd })
	r.startDamaged(victim, random)
	if len(others) <= len(r.seated)/2 {
		r.replace(victim, id, random)
		return
	}
	r.moveLeader(others[0], victim)
	victim.WaitForLog("set the store aside")
}

// emptyMixedMember starts the victim on an empty directory while the others run. It must stop, and is replaced.
func emptyMixedMember(r *round, victim *harness.Member, random *rand.Rand) {
	id := victim.ID()
	killMember(r, victim, random)
	victim.Wipe()
	victim.Binary = harness.ServerBinary()
	victim.Flags = append(victim.Flags, r.cluster.InitialFlags("existing")...) // Its own may name none who are left.
	r.launch(victim)
	r.requireStopsEmpty(victim)
	r.replace(victim, id, random)
}

// depositions finds in an etcd's log when it stopped leading. Bulkhead's has none.
func depositions(log string, began time.Time) (times []time.Duration) {
	leads := false
	for line := range strings.Lines(log) {
		var entry struct{ TS time.Time }
		if strings.Contains(line, " became leader at term ") {
			leads = true
		} else if leads && strings.Contains(line, " became follower at term ") && json.Unmarshal([]byte(line), &entry) == nil {
			leads, times = false, append(times, entry.TS.Sub(began))
		}
	}
	return times
}
