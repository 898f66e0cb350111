package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"bulkhead/tests/interop/harness"
)

// doctorOf never minds how slow the machine is, unless the test's own flags say so.
func doctorOf(t *testing.T, members ...*harness.Member) commandLine {
	return ctlAt(t, clientURLsOf(members...)...).with("doctor", "-wjson", "--max-sync=1h", "--max-round-trip=1h", "--max-stall=1h",
		"--min-free-disk=0", "--window=1s", "--command-timeout=30s")
}

// finds waits for a report with this exit code and a line "severity check finding" for each pattern.
func (c commandLine) finds(code int, patterns ...string) {
	c.t.Helper()
	harness.Eventually(c.t, "doctor's findings", func(context.Context) error {
		outcome := c.run()
		var report struct {
			Findings []struct{ Severity, Check, Finding, Advice string }
		}
		require.NoError(c.t, json.Unmarshal([]byte(outcome.stdout), &report), "%+v", outcome)
		lines := ""
		for _, each := range report.Findings {
			lines += fmt.Sprintln(each.Severity, each.Check, each.Finding)
			require.True(c.t, each.Advice != "" || each.Severity == "ok" || each.Severity == "unknown")
		}
		for _, pattern := range patterns {
			if outcome.code != code || !regexp.MustCompile("(?m)^"+pattern).MatchString(lines) {
				return fmt.Errorf("want %d and %q, got %d and\n%s", code, pattern, outcome.code, lines)
			}
		}
		return nil
	})
}

func TestCtlDoctorOnAFailingCluster(t *testing.T) {
	againstBothServers(t, func(t *testing.T, binary string) {
		cluster := harness.New(t, harness.Config{Size: 3, Binary: binary, Partitionable: true}).Start()
		leader := cluster.Leader()
		others := cluster.Others(leader)
		keepWriting(t, leader)
		doctor := doctorOf(t, leader).with("--window=5s") // etcd times a round trip every four seconds.
		doctor.finds(0, "ok quorum 3 of 3", "ok lag", "ok alarms", "ok quota", "ok sync", "ok peers", "ok certificates", "ok versions")
		doctor.with("--max-sync=1ns", "--max-round-trip=1ns").finds(1, "warning sync "+others[0].Name, "warning peers .* to "+leader.Name)

		cluster.Isolate(others[0])
		for range 12 {
			putEventually(t, leader.Client(), "k", "v")
		}
		doctor = doctorOf(t, leader)
		doctor.with("--max-lag=10").finds(1, "warning lag "+others[0].Name, "warning quorum "+others[0].Name+" has no leader", "warning quorum .*one more failure")
		others[1].Kill()
		doctor = doctor.with("--command-timeout=3s")
		doctor.finds(5, "critical quorum no quorum.*; "+leader.Name+` is at index \d+; `+others[0].Name+" is at index",
			"warning quorum "+others[1].Name+" does not answer")
		require.NotContains(t, doctor.run().stdout, "member remove")
	})
}

func TestCtlDoctorOnOneMember(t *testing.T) {
	againstBothServers(t, func(t *testing.T, binary string) {
		ctx := harness.Context(t)
		m := startOne(t, binary, "--quota-backend-bytes=1000000")
		doctor := doctorOf(t, m)
		doctorOf(t, m, startOne(t, binary)).finds(5, "critical quorum .* another cluster")
		must(m.Client().MemberAddAsLearner(ctx, []string{harness.URL(t)}))(t)
		doctor.finds(1, "warning quorum .*never started")
		harness.Eventually(t, "a full store", func(ctx context.Context) (err error) {
			for err == nil {
				_, err = m.Client().Put(ctx, "k", strings.Repeat("v", 20000))
			}
			return expect(noSpaceText, err.Error())
		})
		must(bareOn(m.Conn()).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: 7, Alarm: pb.AlarmType_CORRUPT}))(t)
		doctor.finds(5, "critical alarms .*NOSPACE", "critical alarms .*CORRUPT", "(critical|warning) quota")
	})
}

func TestCtlDoctorOnCertificates(t *testing.T) {
	againstBothServers(t, func(t *testing.T, binary string) {
		ca := harness.NewCA(t, harness.Cert{CN: "ca"})
		m := harness.New(t, harness.Config{Size: 1, Binary: binary, CA: ca}).Start().Members[0]
		own := ca.Issue(harness.Cert{CN: "root", NotAfter: time.Now().AddDate(0, 0, 20)})
		doctorOf(t, m).with("--cacert="+ca.CertFile, "--cert="+own.CertFile, "--key="+own.KeyFile).
			finds(5, "warning certificates .*--cert expires", "critical certificates .*"+m.Name+".* expires", "ok sync")
	})
}

func TestCtlDoctorOnMixedVersions(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t, harness.Config{Size: 2})
	cluster.Members[1].Binary = nextBuild("bulkhead")
	cluster.Start()
	doctorOf(t, cluster.Members...).finds(1, "warning versions mixed versions: Bulkhead .*-next on "+cluster.Members[1].Name, "warning quorum 2 voters")
}
