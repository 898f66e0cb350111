package blackbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"bulkhead/tests/interop/harness"
)

const (
	snapshotCount  = 50
	catchUpEntries = 10
	// After each fault, every member must answer this many writes.
	writesToRecover = 5
	checkTimeout    = 5 * time.Minute
)

// Options describes a round.
type Options struct {
	Seed uint64 // Fixes the faults and their order. An even one has three members, and an odd one five.
	Rate int    // Requests a second, at most.
	Dir  string // Made if the round fails, to hold the evidence.
	// If set, the cluster begins as this etcd's, and members of both programs come and go.
	Etcd string
}

// round is for the test's own goroutine. Only traffic is shared with the clients.
type round struct {
	t         testing.TB
	options   Options
	cluster   *harness.Cluster
	traffic   *traffic
	seated    []*harness.Member
	endpoints map[*harness.Member]*endpoint
	runs      map[string]*harness.Process // Every run of every member.
	joined    map[*harness.Member]bool    // Those that are not founders.
	journal   []string
	archive   *archive // Nil against etcd.

	// The faults in force.
	undo []func()
	down map[*harness.Member]bool
}

// Run takes a new cluster through every fault under load, then checks what the clients saw.
func Run(t testing.TB, options Options) {
	size := 3 + 2*int(options.Seed%2)
	r := &round{
		t: t, options: options, traffic: newTraffic(size, options.Rate), seated: make([]*harness.Member, size),
		endpoints: map[*harness.Member]*endpoint{}, runs: map[string]*harness.Process{}, down: map[*harness.Member]bool{},
		joined: map[*harness.Member]bool{},
	}
	flags := []string{fmt.Sprint("--snapshot-count=", snapshotCount), fmt.Sprint("--snapshot-catchup-entries=", catchUpEntries)}
	if r.isMixed() {
		flags = harness.Spell(options.Etcd, append(flags, hashCheckFlags...)...)
	}
	r.cluster = harness.New(t, harness.Config{Size: size, Binary: options.Etcd, Partitionable: true, Flags: flags})
	defer r.keepEvidence()
	defer r.traffic.stop()
	for i, m := range r.cluster.Members {
		r.seat(m, i)
		r.launch(m)
	}
	random := rand.New(rand.NewPCG(options.Seed, 0))
	r.traffic.start(random)
	r.awaitRecovery()
	if r.isMixed() {
		r.mix(random)
	} else if !r.hasEtcd() {
		r.archive = startArchive(r)
	}
	for _, i := range random.Perm(len(faults)) {
		if r.isMixed() && random.IntN(3) == 0 {
			r.step(fault{name: "swap the program", inject: swapProgram}, rand.New(rand.NewPCG(random.Uint64(), 0)))
		}
		r.step(faults[i], rand.New(rand.NewPCG(random.Uint64(), 0)))
		r.archive.sample(random)
	}
	r.finish()
	r.archive.check()
	r.changeAuthUnderLag(random)
	r.cluster.Kill()
	r.judge()
}

func (r *round) note(format string, args ...any) {
	r.journal = append(r.journal, fmt.Sprintf("%s %8.3fs ", time.Now().UTC().Format("15:04:05.000"), r.traffic.now().Seconds())+
		fmt.Sprintf(format, args...))
}

func (r *round) seat(m *harness.Member, seat int) {
	r.seated[seat], r.endpoints[m] = m, &endpoint{name: m.Name, client: m.Client()}
	r.traffic.seats[seat].Store(r.endpoints[m])
}

func (r *round) launch(m *harness.Member) {
	life := r.endpoints[m].life.Add(1)
	m.Launch()
	r.runs[fmt.Sprintf("%s.%d", m.Name, life)] = m.Process
	delete(r.down, m)
}

// step injects a fault, perhaps with another on top, ends them and waits for the cluster to recover.
func (r *round) step(main fault, random *rand.Rand) {
	// All is drawn first, so that what a seed does depends on the cluster as little as it can.
	extra := pick(random, slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !f.extra }))
	withExtra, sameVictim := random.IntN(3) == 0 && !main.alone && (!main.aloneIfMixed || !r.isMixed()), random.IntN(2) == 0
	victim, second := pick(random, r.seated), pick(random, r.seated)
	hold := func(f fault) time.Duration { return time.Duration(float64(f.hold) * (0.75 + random.Float64()/4)) }
	mainHold, extraHold, gap := hold(main), hold(extra), time.Duration(random.Int64N(int64(time.Second/2)))
	leader := r.cluster.Leader()
	if random.IntN(2) == 0 {
		victim = leader
	}
	if sameVictim {
		second = victim
	}

	r.note("%s: %s, while %s leads", main.name, victim.Name, leader.Name)
	main.inject(r, victim, random)
	if withExtra && !r.down[second] {
		time.Sleep(gap)
		r.note("and %s: %s", extra.name, second.Name)
		extra.inject(r, second, random)
		mainHold = max(mainHold-gap, extraHold)
	}
	r.archive.perhapsKill(random)
	time.Sleep(mainHold)

	r.note("heal")
	for _, undo := range slices.Backward(r.undo) {
		undo()
	}
	r.undo = nil
	for m := range r.down {
		r.launch(m)
	}
	r.awaitRecovery()
}

func (r *round) awaitRecovery() {
	goals := map[*harness.Member]int64{}
	for _, m := range r.seated {
		goals[m] = r.endpoints[m].written.Load() + writesToRecover
	}
	harness.Eventually(r.t, "the cluster to recover", func(context.Context) (err error) {
		for m, goal := range goals {
			if !m.Running() {
				r.t.Fatalf("%s ended by itself", m.Name)
			}
			if r.endpoints[m].written.Load() < goal {
				err = errors.Join(err, fmt.Errorf("%s does not answer writes", m.Name))
			}
		}
		return err
	})
	// Writes can do without some daemons, but the next fault needs to find them.
	for _, m := range r.seated {
		harness.Eventually(r.t, "the daemons of "+m.Name, func(context.Context) error {
			pids := m.Pids()
			for _, name := range daemons {
				if len(pids) > 1 && indexOfProgram(pids, name) < 0 {
					return fmt.Errorf("there is no %s", name)
				}
			}
			return nil
		})
	}
}

func (r *round) awaitLog(revision int64) {
	harness.Eventually(r.t, "the watch of every key", func(context.Context) error {
		if at := r.traffic.recorded(); at < revision {
			return fmt.Errorf("it is at revision %d, short of %d", at, revision)
		}
		return nil
	})
}

// readAll records a linearizable read of a prefix.
func (r *round) readAll(m *harness.Member, prefix string, accept func(Response) error) (response Response) {
	harness.Eventually(r.t, "a last read at "+m.Name, func(ctx context.Context) (err error) {
		if response, err = r.traffic.do(ctx, 0, r.endpoints[m], Request{Kind: Get, Key: prefix}); err != nil || accept == nil {
			return err
		}
		return accept(response)
	})
	return response
}

// finish requires that the leases expire, that every member's watches reach the end, and that the hashes agree.
func (r *round) finish() {
	r.note("finish")
	r.traffic.clients.stop()
	r.readAll(r.seated[0], leasePrefix, func(response Response) error {
		if len(response.Found) > 0 {
			time.Sleep(time.Second / 4)
			return fmt.Errorf("abandoned leases still hold %+v", response.Found)
		}
		return nil
	})
	r.traffic.watchers.stop()
	for _, m := range r.seated {
		last := r.readAll(m, root, nil).Revision
		harness.Eventually(r.t, "a last watch at "+m.Name, func(ctx context.Context) error {
			return r.traffic.watch(ctx, r.endpoints[m], root, r.traffic.history.Compacted+1, last)
		})
	}
	r.cluster.Converge()
	r.awaitLog(r.readAll(r.seated[0], root, nil).Revision)
	r.traffic.stop()
}

func (r *round) judge() {
	history := &r.traffic.history
	page := filepath.Join(harness.TempDir(r.t), "history.html")
	counts := tally(history)
	for name, run := range r.runs {
		counts[snapshotsInstalled] += r.readLog(name, run.Log())
		history.Depositions = append(history.Depositions, depositions(run.Log(), r.traffic.began)...)
	}
	r.t.Logf("%d members: %v", len(r.seated), counts)
	err := errors.Join(append(r.traffic.problems, Check(history, checkTimeout, page), counts.check())...)
	if err != nil {
		r.t.Errorf("%v", err)
	}
	if text, err := os.ReadFile(page); err == nil {
		r.save("history.html", text)
	}
}

// readLog fails the round if a daemon died of anything but kill -9, which its supervisor would otherwise hide.
func (r *round) readLog(name, log string) (snapshots int) {
	for line := range strings.Lines(log) {
		// The supervisor kills a daemon that a fault has stopped for long.
		killed := strings.Contains(line, "killed by signal 9") || strings.Contains(line, "killed because it was hung")
		mends := strings.Contains(line, "in order to rebuild its store")
		if strings.Contains(line, "a daemon died") && !killed && !mends {
			r.t.Errorf("%s: %s", name, line)
		}
		if strings.Contains(line, "differs from the majority's") || strings.Contains(line, "have different data") {
			r.t.Errorf("%s: %s", name, line)
		}
		// The words of Bulkhead's applier, then etcd's.
		if (strings.Contains(line, "installed a snapshot") && strings.Contains(line, `"apply"`)) || strings.Contains(line, `"applied snapshot"`) {
			snapshots++
		}
	}
	return snapshots
}

func (r *round) keepEvidence() {
	if !r.t.Failed() {
		return
	}
	journal := strings.Join(r.journal, "\n") + "\n"
	r.save("faults.txt", []byte(journal))
	history, _ := json.Marshal(r.traffic.history)
	r.save("history.json", history)
	for name, run := range r.runs {
		r.save(name+".log", []byte(run.Log()))
	}
	group := "BlackBox"
	if r.isMixed() {
		group = "MixedUnderFaults"
	}
	r.t.Logf("the faults were:\n%sthe logs and the history are in %s\nto repeat the faults: BULKHEAD_SEED=%d scripts/interop -run %s -rounds 1 -rate %d",
		journal, r.options.Dir, r.options.Seed, group, r.options.Rate)
}

func (r *round) save(name string, content []byte) {
	if err := errors.Join(os.MkdirAll(r.options.Dir, 0o755), os.WriteFile(filepath.Join(r.options.Dir, name), content, 0o644)); err != nil {
		r.t.Errorf("keeping the evidence: %v", err)
	}
}
