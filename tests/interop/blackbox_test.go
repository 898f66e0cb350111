package interop

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"bulkhead/tests/interop/blackbox"
	"bulkhead/tests/interop/harness"
)

var (
	blackBoxRounds   = flag.Int("rounds", 2, "the black-box run has at least this many rounds, and half as many on mixed clusters")
	blackBoxDuration = flag.Duration("duration", 0, "the black-box run starts new rounds for this long")
	blackBoxRate     = flag.Int("rate", blackbox.DefaultRate, "the black-box run's requests a second, at most")
)

func TestBlackBox(t *testing.T) { runBlackBox(t, *blackBoxRounds, []string{""}) }

func TestMixedUnderFaults(t *testing.T) {
	etcds := slices.Sorted(maps.Values(harness.PeerReleases()))
	runBlackBox(t, max((*blackBoxRounds+1)/2, len(etcds)), etcds)
}

// Each round's seed picks one of etcds for its Options.Etcd.
func runBlackBox(t *testing.T, rounds int, etcds []string) {
	t.Parallel()
	if *blackBoxRounds < 1 || *blackBoxRate < blackbox.RateMin {
		t.Fatalf("-rounds must be at least 1, and -rate at least %d", blackbox.RateMin)
	}
	first, began := harness.Seed(t), time.Now()
	for i := 0; i < rounds || time.Since(began) < *blackBoxDuration; i++ {
		seed := first + uint64(i)
		dir := harness.FromRoot(fmt.Sprintf("build/blackbox/%d-%s", seed, time.Now().UTC().Format("20060102T150405")))
		passed := t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			blackbox.Run(t, blackbox.Options{Seed: seed, Rate: *blackBoxRate, Dir: dir, Etcd: etcds[seed%uint64(len(etcds))]})
		})
		t.Logf("after %v, round %d passed: %v", time.Since(began).Round(time.Second), i+1, passed)
	}
}
