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
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.1} # It refuses loopback. Only certificates name this address.
nodeRegistration: {name: %[5]s, criSocket: "unix://%[1]s/none.sock"}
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
    - {name: initial-cluster, value: "%[6]s"}
    - {name: listen-metrics-urls, value: "%[4]s"}
`

// A kubeadmNode has the certificates that kubeadm makes for a control-plane node, and the flags of its manifest.
type kubeadmNode struct {
	t                               *testing.T
	dir, pki, clientURL, metricsURL string
	flags, probes                   []string
}

func newKubeadmNodes(t *testing.T, count int) (nodes []*kubeadmNode) {
	var peerURLs, cluster []string
	for i := range count {
		peerURLs = append(peerURLs, harness.HTTPS(harness.URL(t)))
		cluster = append(cluster, fmt.Sprintf("node%d=%s", i+1, peerURLs[i]))
	}
	for i, peerURL := range peerURLs {
		dir := harness.TempDir(t)
		n := &kubeadmNode{t: t, dir: dir, pki: dir + "/pki/", clientURL: harness.HTTPS(harness.URL(t)), metricsURL: harness.URL(t)}
		config := saved(t, fmt.Sprintf(kubeadmConfig, dir, n.clientURL, peerURL, n.metricsURL, fmt.Sprint("node", i+1), strings.Join(cluster, ",")))
		kubeadm := func(phase ...string) string {
			// Without a network, so that it takes no address of this machine's.
			words := []string{"KUBEADM_INIT_DRYRUN_DIR=" + dir, "unshare", "-rn", "kubeadm", "init", "phase", "--config=" + config}
			return tryTool("env", append(words, phase...)...).ok(t)
		}
		if i == 0 {
			kubeadm("certs", "etcd-ca")
		} else {
			require.NoError(t, os.MkdirAll(n.pki+"etcd", 0o700))
			tryTool("cp", nodes[0].pki+"etcd/ca.crt", nodes[0].pki+"etcd/ca.key", n.pki+"etcd").ok(t)
		}
		for _, name := range []string{"etcd-server", "etcd-peer", "etcd-healthcheck-client", "apiserver-etcd-client"} {
			kubeadm("certs", name)
		}
		manifest := kubeadm("etcd", "local", "--dry-run")
		n.flags = regexp.MustCompile(`--[a-z-]+=\S+`).FindAllString(manifest, -1)
		for _, probe := range regexp.MustCompile(`path: (/(?:livez|readyz|health)\S*)`).FindAllStringSubmatch(manifest, -1) {
			n.probes = append(n.probes, probe[1])
		}
		require.Contains(t, n.flags, "--peer-client-cert-auth=true")
		require.NotEmpty(t, n.probes)

		roots := x509.NewCertPool()
		require.True(t, roots.AppendCertsFromPEM(must(os.ReadFile(n.pki+"etcd/ca.crt"))(t)))
		apiServer := must(tls.LoadX509KeyPair(n.pki+"apiserver-etcd-client.crt", n.pki+"apiserver-etcd-client.key"))(t)
		harness.UseTLS(t, n.clientURL, &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{apiServer}})
		nodes = append(nodes, n)
	}
	return nodes
}

func (n *kubeadmNode) launch(binary string) *harness.Process {
	cmd := exec.Command(linkAs(n.t, binary, "etcd"), n.flags...)
	cmd.Dir, cmd.Env = n.dir, harness.Environ()
	return harness.Spawn(n.t, "etcd", cmd)
}

// run returns once the manifest's probes pass.
func (n *kubeadmNode) run(binary string) *harness.Process {
	process := n.launch(binary)
	process.WaitForLog("ready to serve client requests")
	for _, probe := range n.probes {
		harness.Eventually(n.t, probe, func(ctx context.Context) error {
			reply, err := tryHTTP(ctx, http.DefaultClient, "GET", n.metricsURL+probe, "")
			if err != nil {
				return err
			}
			return expect(http.StatusOK, reply.status)
		})
	}
	return process
}

func (n *kubeadmNode) tryCtl(words ...string) toolRun {
	return tryTool(linkAs(n.t, harness.CtlBinary(), "etcdctl"), append([]string{"--endpoints=" + n.clientURL, "--dial-timeout=1m", "--command-timeout=1m",
		"--cacert=" + n.pki + "etcd/ca.crt", "--cert=" + n.pki + "etcd/healthcheck-client.crt", "--key=" + n.pki + "etcd/healthcheck-client.key"}, words...)...)
}

func (n *kubeadmNode) ctl(words ...string) string { return n.tryCtl(words...).ok(n.t) }

// The steps are those of docs/migrating.md.
func TestMixedUnderKubernetesOnKubeadmsNodes(t *testing.T) {
	t.Parallel()
	nodes := newKubeadmNodes(t, 3)
	first := nodes[0]
	running := []*harness.Process{first.launch(harness.ReferenceBinary()), nodes[1].launch(harness.ReferenceBinary()), nodes[2].run(harness.ReferenceBinary())}
	k := startKubernetes(t, []string{first.clientURL, nodes[1].clientURL, nodes[2].clientURL}, "--etcd-cafile="+first.pki+"etcd/ca.crt",
		"--etcd-certfile="+first.pki+"apiserver-etcd-client.crt", "--etcd-keyfile="+first.pki+"apiserver-etcd-client.key")
	k.run("", "create", "namespace", "shop")
	watch := k.watch("configmaps")
	steps := 0
	underWatch := func(step func()) {
		steps++
		name := fmt.Sprint("step", steps)
		k.eventually(manifest("v1", "ConfigMap", name, "before"), "apply", "--validate=false", "-f-")
		watch.WaitForLog("ADDED " + name)
		step()
		k.eventually("", "label", "configmaps", name, "step=after", "--overwrite")
		watch.WaitForLog("MODIFIED " + name + " after")
	}
	for _, i := range []int{0, 0, 1, 2} {
		n := nodes[i]
		underWatch(func() {
			n.ctl(append([]string{"migration", "check", "--"}, n.flags...)...)
			running[i].Terminate()
			running[i] = n.run(harness.ServerBinary())
		})
		if steps == 1 { // The canary goes back once.
			underWatch(func() {
				running[i].Terminate()
				n.ctl("migration", "export", "--data-dir="+n.dir+"/data")
				running[i] = n.run(harness.ReferenceBinary())
			})
		}
	}
	underWatch(func() {
		harness.Eventually(t, "the finish", func(context.Context) error { return expect("", first.tryCtl("migration", "finish").complaint) })
	})
	require.Equal(t, steps, strings.Count(watch.Log(), "MODIFIED"))
	require.Contains(t, first.ctl("migration", "status"), "no migration is under way")
}

// etcd runs from kubeadm's manifest, then Bulkhead on the same files, and then on a restored backup.
func TestKubernetesKubeadmManifestAndCertificates(t *testing.T) {
	t.Parallel()
	n := newKubeadmNodes(t, 1)[0]
	dir, clientURL, run, etcdctl := n.dir, n.clientURL, n.run, n.ctl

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
