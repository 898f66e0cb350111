package blackbox

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"

	"bulkhead/tests/interop/harness"
)

// mix makes about half of a new etcd cluster Bulkhead's.
func (r *round) mix(random *rand.Rand) {
	for _, m := range r.seated[:len(r.seated)/2+random.IntN(2)] {
		harness.Eventually(r.t, "a cluster version", func(context.Context) error {
			if version := m.Version(); !strings.Contains(version, `"etcdcluster":"3.7`) {
				return errors.New(version)
			}
			return nil
		})
		m.Stop()
		m.Binary = harness.ServerBinary()
		r.launch(m)
		r.awaitRecovery()
	}
}

// swapProgram kills the victim, and has the other program take over its files.
func swapProgram(r *round, victim *harness.Member, random *rand.Rand) {
	killMember(r, victim, random)
	if victim.Binary == harness.ReferenceBinary() {
		victim.Binary = harness.ServerBinary()
	} else {
		victim.ExportTo(harness.ReferenceBinary())
	}
	r.note("  it now runs %s", victim.Binary)
}
