package harness

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// PeerReleases are the etcds that may share a cluster with Bulkhead, by minor version: the reference, and the
// earlier ones that scripts/interop has built.
func PeerReleases() map[string]string {
	releases := map[string]string{"3.7": ReferenceBinary()}
	for _, minor := range strings.Fields(os.Getenv("EARLIER_ETCDS")) {
		releases[minor] = EtcdTool("etcd-" + minor)
	}
	return releases
}

// Spell gives the flags as one of PeerReleases takes them. Bulkhead takes either spelling.
func Spell(etcd string, flags ...string) (spelt []string) {
	if !strings.HasSuffix(etcd, "3.5") {
		return slices.Clone(flags)
	}
	experimental := strings.NewReplacer(
		"--snapshot-catchup", "--experimental-snapshot-catchup",
		"--corrupt-check", "--experimental-corrupt-check",
		"--compact-hash-check", "--experimental-compact-hash-check",
		"--feature-gates=CompactHashCheck", "--experimental-compact-hash-check-enabled",
		"--feature-gates=InitialCorruptCheck", "--experimental-initial-corrupt-check")
	for _, flag := range flags {
		spelt = append(spelt, experimental.Replace(flag))
	}
	return spelt
}

// AwaitClusterVersion waits for what a new etcd cluster decides just after it has begun to serve.
func (m *Member) AwaitClusterVersion() {
	m.t.Helper()
	Eventually(m.t, "a cluster version", func(context.Context) error {
		if version := m.Version(); !decidedVersion.MatchString(version) {
			return errors.New(version)
		}
		return nil
	})
}

var decidedVersion = regexp.MustCompile(`"etcdcluster":"3\.[1-9]`)

// ExportTo turns the stopped member back into etcd's, and makes its next start that program's.
func (m *Member) ExportTo(etcd string) {
	m.t.Helper()
	args := []string{"migration", "export", "--data-dir", m.DataDir}
	for _, flag := range m.Flags {
		if strings.HasPrefix(flag, "--wal-dir=") {
			args = append(args, flag)
		}
	}
	m.Binary = etcd
	cmd := exec.Command(CtlBinary(), args...)
	cmd.Env = Environ()
	if output, err := cmd.CombinedOutput(); err != nil {
		m.t.Fatalf("exporting %s: %v: %s", m.Name, err, output)
	}
}

// Version is the body of the member's /version, or the error in getting it.
func (m *Member) Version() string {
	client := http.Client{Transport: &http.Transport{TLSClientConfig: TLSFor(m.ClientURL), DisableKeepAlives: true}}
	response, err := client.Get(m.ClientURL + "/version")
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}
