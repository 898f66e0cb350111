package blackbox

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

const (
	supervisor = "bulkhead"
	// Long enough for the supervisor to give up on a stopped daemon, and for a lease to run out.
	longHold = 8 * time.Second
)

var daemons = []string{"bulkhead-raft", "bulkhead-wal", "bulkhead-apply", "bulkhead-api"}

// An injector harms the cluster, which the victim is a running member of. The harm lasts until the step ends.
type injector func(r *round, victim *harness.Member, random *rand.Rand)

type fault struct {
	name   string
	inject injector
	hold   time.Duration // At most, and at least three quarters of it.
	extra  bool          // It needs no healthy cluster, so it can be added to another.
	alone  bool          // No other is added to it.

	aloneIfMixed bool
}

// Every round has each of these once, some with an extra one on top.
var faults = []fault{
	{name: "kill the supervisor", inject: kill(supervisor), hold: time.Second, extra: true},
	{name: "kill raft", inject: kill(daemons[0]), hold: time.Second / 2, extra: true},
	{name: "kill wal", inject: kill(daemons[1]), hold: time.Second / 2, extra: true},
	{name: "kill apply", inject: kill(daemons[2]), hold: time.Second / 2, extra: true},
	{name: "kill api", inject: kill(daemons[3]), hold: time.Second / 2, extra: true},
	{name: "kill a member", inject: killMember, hold: time.Second, extra: true},
	{name: "kill the cluster", inject: killCluster, alone: true},
	{name: "stop a process", inject: stopProcess, hold: 2 * time.Second, extra: true},
	{name: "stop a process for long", inject: stopProcess, hold: longHold},
	{name: "stop a member", inject: stopMember, hold: 4 * time.Second, extra: true},
	{name: "drop connections", inject: split(harness.Drop), hold: 3 * time.Second},
	{name: "black-hole connections", inject: split(harness.BlackHole), hold: 5 * time.Second},
	{name: "partition unevenly", inject: splitUnevenly, hold: 3 * time.Second, extra: true},
	{name: "pass only small messages", inject: narrowLinks, hold: time.Second},
	{name: "stall a disk", inject: stallOneDisk, hold: 3 * time.Second},
	{name: "slow every disk", inject: slowEveryDisk, hold: 2 * time.Second},
	{name: "compact and defragment", inject: compactAndDefragment},
	{name: "move the leader", inject: moveLeader},
	{name: "catch up by snapshot", inject: forceSnapshot},
	{name: "damage a store", inject: damageStore, aloneIfMixed: true},
	{name: "replace a member", inject: replaceMember, alone: true},
	{name: "empty a member", inject: emptyMember, alone: true},
}

// process finds one of a member's processes by name. It falls back on the first: that is all that etcd has,
// and an earlier fault may have just killed the one wanted.
func (r *round) process(m *harness.Member, name string) (process *os.Process, first bool) {
	pids := m.Pids()
	if len(pids) == 0 {
		r.t.Fatalf("%s ended by itself", m.Name)
	}
	i := max(0, indexOfProgram(pids, name))
	r.note("  %s is process %d, number %d of %d", name, pids[i], i+1, len(pids))
	// This holds the process itself, so a later signal cannot reach another that has been given its id.
	process, _ = os.FindProcess(pids[i])
	return process, i == 0
}

func indexOfProgram(pids []int, name string) int {
	return slices.IndexFunc(pids, func(pid int) bool {
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		program, _, _ := strings.Cut(string(command), "\x00")
		return strings.HasSuffix(program, name)
	})
}

func kill(name string) injector {
	return func(r *round, victim *harness.Member, _ *rand.Rand) {
		process, first := r.process(victim, name)
		if first {
			victim.KillFirst()
			r.down[victim] = true
		} else {
			process.Kill()
		}
	}
}

func killMember(r *round, victim *harness.Member, _ *rand.Rand) {
	victim.Kill()
	r.down[victim] = true
}

func killCluster(r *round, _ *harness.Member, _ *rand.Rand) {
	r.cluster.Kill()
	for _, m := range r.cluster.Members {
		r.down[m] = true
	}
}

func stopProcess(r *round, victim *harness.Member, random *rand.Rand) {
	process, _ := r.process(victim, pick(random, append([]string{supervisor}, daemons...)))
	process.Signal(syscall.SIGSTOP)
	r.undo = append(r.undo, func() { process.Signal(syscall.SIGCONT) })
}

func stopMember(r *round, victim *harness.Member, _ *rand.Rand) {
	victim.Pause()
	r.undo = append(r.undo, victim.Process.Resume)
}

// split puts the victim in a minority.
func split(mode harness.CutMode) injector {
	return func(r *round, victim *harness.Member, random *rand.Rand) {
		minority := []*harness.Member{victim}
		if len(r.cluster.Members) > 3 && random.IntN(2) == 0 {
			minority = append(minority, pick(random, r.cluster.Others(victim)))
			r.note("  with %s", minority[1].Name)
		}
		r.partition(mode, func(from, to *harness.Member) bool {
			return slices.Contains(minority, from) != slices.Contains(minority, to)
		})
	}
}

func splitUnevenly(r *round, victim *harness.Member, random *rand.Rand) {
	other := pick(random, slices.DeleteFunc(slices.Clone(r.cluster.Members), func(m *harness.Member) bool { return m == victim }))
	mode := pick(random, []harness.CutMode{harness.Drop, harness.BlackHole})
	switch random.IntN(3) {
	case 0:
		r.note("  it cannot dial")
		r.partition(mode, func(from, _ *harness.Member) bool { return from == victim })
	case 1:
		r.note("  it cannot be dialled")
		r.partition(mode, func(_, to *harness.Member) bool { return to == victim })
	default:
		r.note("  it is cut off from %s only", other.Name)
		r.partition(mode, func(from, to *harness.Member) bool {
			return (from == victim && to == other) || (from == other && to == victim)
		})
	}
}

// narrowLinks requires that the other members come to serve large writes while the fault lasts.
func narrowLinks(r *round, victim *harness.Member, random *rand.Rand) {
	direction := pick(random, []string{"from", "to", "from and to"})
	r.note("  %s it", direction)
	r.partition(harness.Narrow, func(from, to *harness.Member) bool {
		return (from == victim && direction != "to") || (to == victim && direction != "from")
	})
	if r.hasEtcd() {
		return
	}
	for _, m := range r.cluster.Others(victim) {
		harness.Eventually(r.t, "a large write at "+m.Name, func(ctx context.Context) error {
			// There is no such key, so the history gains no revision.
			_, err := m.Client().Delete(ctx, strings.Repeat("-", 20_000))
			return err
		})
	}
}

// hasEtcd tells whether the cluster is etcd's, or mixed. Either promises less.
func (r *round) hasEtcd() bool { return r.isMixed() || len(r.cluster.Others()[0].Pids()) == 1 }

func (r *round) partition(mode harness.CutMode, cut func(from, to *harness.Member) bool) {
	r.cluster.Partition(mode, cut)
	r.undo = append(r.undo, r.cluster.Heal)
}

func stallOneDisk(r *round, victim *harness.Member, _ *rand.Rand) {
	r.delaySyncs(time.Minute, victim)
}

func slowEveryDisk(r *round, _ *harness.Member, random *rand.Rand) {
	r.delaySyncs(time.Duration(100+random.IntN(1400))*time.Millisecond, r.cluster.Members...)
}

// delaySyncs returns once a sync has been caught.
func (r *round) delaySyncs(delay time.Duration, members ...*harness.Member) {
	args := []string{"-f", "-e", "trace=fsync,fdatasync", "-e", fmt.Sprint("inject=fsync,fdatasync:delay_enter=", delay.Microseconds())}
	for _, m := range members {
		for _, pid := range m.Pids() {
			args = append(args, "-p", fmt.Sprint(pid))
		}
	}
	strace := harness.Spawn(r.t, "strace", exec.Command("strace", args...))
	r.undo = append(r.undo, strace.Kill)
	strace.WaitForLog("sync(")
}

func compactAndDefragment(r *round, victim *harness.Member, _ *rand.Rand) {
	harness.Eventually(r.t, "a compaction", func(ctx context.Context) error {
		return r.traffic.compact(ctx, r.endpoints[victim], 0, clientv3.WithCompactPhysical())
	})
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()
	if _, err := victim.Client().Defragment(ctx, victim.ClientURL); err != nil {
		r.t.Fatalf("defragmenting %s: %v", victim.Name, err)
	}
}

func moveLeader(r *round, _ *harness.Member, random *rand.Rand) {
	r.moveLeader(pick(random, r.cluster.Others(r.cluster.Leader())))
}

func (r *round) moveLeader(to *harness.Member, silent ...*harness.Member) {
	target := to.ID()
	harness.Eventually(r.t, "MoveLeader", func(ctx context.Context) error {
		_, err := pb.NewMaintenanceClient(r.cluster.Leader(silent...).Conn()).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: target})
		return err
	})
}

// forceSnapshot keeps the victim down until the others have cut their logs past it.
func forceSnapshot(r *round, victim *harness.Member, random *rand.Rand) {
	killMember(r, victim, random)
	for start, now := r.traffic.recorded(), int64(0); now < start+2*snapshotCount+catchUpEntries; now = r.traffic.recorded() {
		r.awaitLog(max(start, now) + 1)
	}
	r.launch(victim)
}

// damageStore requires that the victim rebuilds its store, which it may do while another fault strikes.
func damageStore(r *round, victim *harness.Member, random *rand.Rand) {
	if r.isMixed() {
		damageMixedStore(r, victim, random)
	}
	if r.hasEtcd() {
		return
	}
	r.startDamaged(victim, random)
	if random.IntN(2) == 0 {
		victim.WaitForLog("set the store aside")
	}
}

func (r *round) startDamaged(victim *harness.Member, random *rand.Rand) {
	killMember(r, victim, random)
	victim.Damage(0, victim.StoreFiles(pick(random, []string{"FORMAT", "CURRENT"}))...)
	r.launch(victim)
	victim.WaitForLog("the store is damaged")
}

func replaceMember(r *round, victim *harness.Member, random *rand.Rand) {
	id := victim.ID()
	if random.IntN(2) == 0 {
		victim.Kill()
	}
	r.replace(victim, id, random)
}

// emptyMember starts the victim on an empty directory, with nobody to ask whether it has run. It is then joined
// by just enough members for a quorum, all of which lack acknowledged writes. It must stop, and is replaced.
func emptyMember(r *round, victim *harness.Member, random *rand.Rand) {
	if r.isMixed() {
		emptyMixedMember(r, victim, random)
	}
	if r.hasEtcd() {
		return
	}
	id := victim.ID()
	behind := r.cluster.Others(victim)[:len(r.seated)/2]
	for _, m := range behind {
		killMember(r, m, random)
	}
	goal := r.endpoints[victim].written.Load() + writesToRecover
	harness.Eventually(r.t, "writes at "+victim.Name, func(context.Context) error {
		if r.endpoints[victim].written.Load() < goal {
			return errors.New("too few are acknowledged")
		}
		return nil
	})
	for _, m := range r.cluster.Others() {
		killMember(r, m, random)
	}
	victim.Wipe()
	r.launch(victim)
	// A member that joined later does not start without an answer.
	if !r.joined[victim] {
		victim.WaitForLog("started Raft")
	}
	for _, m := range behind {
		r.launch(m)
	}
	r.requireStopsEmpty(victim)
	for m := range r.down {
		r.launch(m)
	}
	r.replace(victim, id, random)
}

func (r *round) requireStopsEmpty(victim *harness.Member) {
	harness.Eventually(r.t, victim.Name+" to stop", func(context.Context) error {
		if victim.Running() {
			return errors.New("it runs on an empty directory")
		}
		return nil
	})
	if log := victim.Log(); !strings.Contains(log, "has already been bootstrapped") && !strings.Contains(log, "cannot fetch cluster info") {
		r.t.Fatalf("%s stopped for another reason:\n%s", victim.Name, victim.LogTail())
	}
}

func (r *round) replace(victim *harness.Member, id uint64, random *rand.Rand) {
	r.cluster.Remove(victim, id)
	victim.Kill()
	learner := random.IntN(2) == 0
	successor, id := r.cluster.Announce(learner)
	r.note("  by %s; as a learner: %v", successor.Name, learner)
	if r.isMixed() && random.IntN(2) == 0 {
		successor.Binary = harness.ServerBinary()
	}
	r.seat(successor, slices.Index(r.seated, victim))
	r.joined[successor] = true
	r.launch(successor)
	if !learner {
		return
	}
	harness.Eventually(r.t, "MemberPromote", func(ctx context.Context) error {
		_, err := r.cluster.Others(successor)[0].Client().MemberPromote(ctx, id)
		if errors.Is(err, rpctypes.ErrMemberNotLearner) {
			return nil // An attempt that timed out went through.
		}
		return err
	})
}
