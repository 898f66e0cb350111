package interop

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.1} # It refuses loopback. Only certificates name this address.
nodeRegistration: {name: node1, criSocket: "unix://%[1]s/none.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.0
certificatesDir: %[1]s/pki
etcd:
  local:
    dataDir: %[1]s/data
    extraArgs:
    - {name: listen-client-urls, value: "%[2]s"}
    - {name: advertise-client-urls, value: "%[2]s"}
    - {name: listen-peer-urls, value: "%[3]s"}
    - {name: initial-advertise-peer-urls, value: "%[3]s"}
    - {name: initial-cluster, value: "node1=%[3]s"}
    - {name: listen-metrics-urls, value: "%[4]s"}
`

// etcd runs from kubeadm's manifest, then Bulkhead on the same files, and then on a restored backup.
func TestKubernetesKubeadmManifestAndCertificates(t *testing.T) {
	t.Parallel()
	dir := harness.TempDir(t)
	clientURL, metricsURL := harness.HTTPS(harness.URL(t)), harness.URL(t)
	config := saved(t, fmt.Sprintf(kubeadmConfig, dir, clientURL, harness.HTTPS(harness.URL(t)), metricsURL))
	kubeadm := func(phase ...string) string {
		// Without a network, so that it takes no address of this machine's.
		words := []string{"KUBEADM_INIT_DRYRUN_DIR=" + dir, "unshare", "-rn", "kubeadm", "init", "phase", "--config=" + config}
		return tryTool("env", append(words, phase...)...).ok(t)
	}
	for _, name := range []string{"etcd-ca", "etcd-server", "etcd-peer", "etcd-healthcheck-client", "apiserver-etcd-client"} {
		kubeadm("certs", name)
	}
	manifest := kubeadm("etcd", "local", "--dry-run")
	flags := regexp.MustCompile(`--[a-z-]+=\S+`).FindAllString(manifest, -1)
	probes := regexp.MustCompile(`path: (/(?:livez|readyz|health)\S*)`).FindAllStringSubmatch(manifest, -1)
	require.Contains(t, flags, "--peer-client-cert-auth=true")
	require.NotEmpty(t, probes)

	pki := dir + "/pki/"
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(must(os.ReadFile(pki+"etcd/ca.crt"))(t)))
	apiServer := must(tls.LoadX509KeyPair(pki+"apiserver-etcd-client.crt", pki+"apiserver-etcd-client.key"))(t)
	harness.UseTLS(t, clientURL, &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{apiServer}})
	run := func(binary string) *harness.Process {
		cmd := exec.Command(linkAs(t, binary, "etcd"), flags...)
		cmd.Dir, cmd.Env = dir, harness.Environ()
		process := harness.Spawn(t, "etcd", cmd)
		process.WaitForLog("ready to serve client requests")
		for _, probe := range probes {
			harness.Eventually(t, probe[1], func(ctx context.Context) error {
				reply, err := tryHTTP(ctx, http.DefaultClient, "GET", metricsURL+probe[1], "")
				if err != nil {
					return err
				}
				return expect(http.StatusOK, reply.status)
			})
		}
		return process
	}
	etcdctl := func(words ...string) string {
		return tryTool(linkAs(t, harness.CtlBinary(), "etcdctl"), append(words, "--endpoints="+clientURL, "--dial-timeout=1m", "--command-timeout=1m",
			"--cacert="+pki+"etcd/ca.crt", "--cert="+pki+"etcd/healthcheck-client.crt", "--key="+pki+"etcd/healthcheck-client.key")...).ok(t)
	}

	process := run(harness.ReferenceBinary())
	put(t, harness.NewClient(t, clientURL), "k", "saved")
	members := etcdctl("member", "list")
	process.Terminate()

	process = run(harness.ServerBinary())
	require.Equal(t, members, etcdctl("member", "list"))
	etcdctl("snapshot", "save", dir+"/backup.db")
	put(t, harness.NewClient(t, clientURL), "k", "later")
	process.Kill()

	require.NoError(t, os.RemoveAll(dir+"/data/member"))
	tryTool(linkAs(t, harness.CtlBinary(), "etcdutl"), "--data-dir", dir+"/data", "snapshot", "restore", dir+"/backup.db").ok(t)
	process = run(harness.ServerBinary())
	require.Equal(t, "saved", valueOf(t, harness.NewClient(t, clientURL), "k"))
	process.Kill()

	require.NoError(t, os.RemoveAll(dir+"/data"))
	run(harness.ServerBinary())
	require.Equal(t, members, etcdctl("member", "list"))
}
