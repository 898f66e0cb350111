package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

// With those of incident_test.go and mending_test.go, these cover the rows of docs/failures.md.

func TestCtlDoctorOnLinksThatPassOnlySmallMessages(t *testing.T) {
	begin(t)
	c := harness.New(t, harness.Config{Size: 3, Partitionable: true}).Start()
	leader, victim := c.Leader(), c.Follower()
	c.Partition(harness.Narrow, func(_, to *harness.Member) bool { return to == victim })
	putEventually(t, leader.Client(), "k", strings.Repeat("v", 20_000))
	doctor := doctorOf(t, leader).with("--max-stall=1s")
	doctor.finds(5, "critical peers .* only small messages pass", "warning lag "+victim.Name+` is \d entries behind`)
	c.Heal()
	doctor.finds(0, "ok peers", "ok lag", "ok stores")
}

func TestCtlDoctorOnAMemberThatTakesASnapshot(t *testing.T) {
	begin(t)
	c := harness.New(t, harness.Config{Size: 3, Flags: []string{"--snapshot-count=10", "--snapshot-catchup-entries=1"}})
	disks := map[*harness.Member]faultyDisk{}
	for _, m := range c.Members {
		disks[m] = useFaultyDisk(t, m)
	}
	leader, victim := c.Start().Leader(), c.Follower()
	keepWriting(t, leader)
	disks[victim].setRule("write hang", "staged")
	victim.ExpectExit()
	freeze(t, victim, "bulkhead-raft")
	waitForLine(t, victim, "killing a daemon that is hung")
	doctorOf(t, leader).finds(1, "warning stores "+victim.Name+" is catching up by a snapshot")
	disks[victim].heal()
	victim.WaitForLog("installed a snapshot")
}

func TestCtlDoctorOnStalledDisksAndAppliers(t *testing.T) {
	begin(t)
	c := harness.New(t, harness.Config{Size: 3, Flags: []string{"--daemon-hang-timeout=60s"}})
	disks := map[*harness.Member]faultyDisk{}
	for _, m := range c.Members {
		disks[m] = useFaultyDisk(t, m)
	}
	leader, follower := c.Start().Leader(), c.Follower()
	keepWriting(t, leader)
	doctor := doctorOf(t, c.Members...).with("--max-stall=1s", "--command-timeout=3s")
	for _, stalled := range [][]*harness.Member{{follower}, {leader}, c.Members} {
		var findings []string
		for _, m := range stalled {
			disks[m].setRule("sync hang", "../wal")
			findings = append(findings, "critical stalls "+m.Name+" has waited")
		}
		doctor.finds(5, findings...)
		for _, m := range stalled {
			disks[m].heal()
		}
	}
	doctor.finds(0, "ok stalls")
	thaw := freeze(t, follower, "bulkhead-apply")
	doctor.finds(1, "warning stalls the applier of "+follower.Name+" is .* behind its log")
	thaw()
}

func TestCtlDoctorOnEachDeadProcess(t *testing.T) {
	begin(t)
	m := harness.Single(t)
	for _, component := range []string{"api", "wal", "raft"} {
		m.KillOne(pidOfProgram(t, m, programOf(component)))
		doctorOf(t, m).finds(1, fmt.Sprintf("warning crashes the %s process of %s died", component, m.Name))
	}
}

func TestCtlDoctorOnABlockedLogOutput(t *testing.T) {
	ctx := begin(t)
	pipe := filepath.Join(harness.TempDir(t), "pipe")
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	reader := must(os.OpenFile(pipe, os.O_RDWR, 0))(t)
	defer reader.Close()
	settings := "ETCD_LOG_OUTPUTS=stderr," + pipe + "\n"
	installed := startWithSettings(t, settings)
	m := installed.Member
	// Each reload warns of this value, and quotes it.
	installed.write("settings", settings+"ETCD_METRICS="+strings.Repeat("x", 500_000)+"\n")
	go func() {
		for tick := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-tick {
			m.Signal(syscall.SIGHUP)
		}
	}()
	doctorOf(t, m).finds(1, "warning stalls "+m.Name+" is dropping log lines")
}
