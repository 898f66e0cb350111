package interop

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

// inOwnNetwork runs the test again in new namespaces, where it may replace the resolver's files and listen on port 53.
// It returns whether this is that run.
func inOwnNetwork(t *testing.T) bool {
	const variable = "INTEROP_OWN_NETWORK"
	if os.Getenv(variable) != "" {
		require.NoError(t, exec.Command("ip", "link", "set", "lo", "up").Run())
		return true
	}
	cmd := exec.Command("unshare", "--map-root-user", "--mount", "--net", must(os.Executable())(t), "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"=1")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return false
}

func TestTLSAPeerMayMatchAnyReverseName(t *testing.T) {
	t.Parallel()
	if !inOwnNetwork(t) {
		return
	}
	hosts := fileOf(t)
	for path, file := range map[string]string{
		"/etc/hosts": hosts, "/etc/resolv.conf": fileOf(t, []byte("nameserver 127.0.0.1\n")), "/etc/nsswitch.conf": fileOf(t, []byte("hosts: files dns\n")),
	} {
		require.NoError(t, exec.Command("mount", "--bind", file, path).Run())
	}
	harness.ServeDNSAt(t, "127.0.0.1:53", harness.Zone{PTR: map[string][]string{"1.0.0.127.in-addr.arpa": {"m.one.test", "m.two.test", "m.three.test"}}})
	ca := newCA(t)
	m := secureMember(t, ca)
	m.Start()
	check := func(admitted map[string]bool) {
		for domain, want := range admitted {
			_, err := greet(m.PeerURL, ca.ClientConfig(ca.Issue(harness.Cert{Hosts: []string{fmt.Sprintf("*.%s.test", domain)}})))
			require.Equal(t, want, err == nil, "%s: %v", domain, err)
		}
	}
	check(map[string]bool{"one": true, "two": true, "other": false})
	// The hosts file then stands in for DNS.
	overwrite(t, hosts, []byte("127.0.0.1 localhost m.alias.test # m.comment.test\n127.0.0.2 m.other.test\n127.0.0.1\tm.later.test\n"))
	check(map[string]bool{"alias": true, "later": true, "comment": false, "other": false, "three": false})
}
