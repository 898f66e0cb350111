package interop

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"bulkhead/tests/interop/harness"
)

// startListening starts one member that listens on its usual client URL and on others.
func startListening(t *testing.T, others ...string) *harness.Member {
	c := harness.New(t, harness.Config{Size: 1})
	m := c.Members[0]
	urls := strings.Join(append([]string{m.ClientURL}, others...), ",")
	m.Flags = []string{"--listen-client-urls=" + urls, "--advertise-client-urls=" + urls}
	c.Start()
	return m
}

func requireServesGRPCAndJSON(t *testing.T, url string) {
	t.Helper()
	put(t, harness.NewClient(t, url), "k", "v")
	require.Contains(t, httpDo(t, http.MethodPost, url+"/v3/kv/range", `{"key":"aw=="}`).body, `"dg=="`)
}

func TestListenOnSeveralURLs(t *testing.T) {
	t.Parallel()
	second, named := harness.URL(t), fmt.Sprint("http://localhost:", harness.Port(t))
	m := startListening(t, second, named)
	urls := []string{m.ClientURL, second, named}
	for _, url := range urls {
		requireServesGRPCAndJSON(t, url)
	}
	require.ElementsMatch(t, urls, listMembers(t, m)[0].ClientURLs)
}

func TestListenOnIPv6(t *testing.T) {
	t.Parallel()
	url := func() string { return fmt.Sprint("http://[::1]:", harness.Port(t)) }
	c := harness.New(t, harness.Config{Size: 2})
	peers := []string{url(), url()}
	for i, m := range c.Members {
		m.ClientURL, m.PeerURL = url(), peers[i]
		m.Flags = []string{"--listen-peer-urls=" + peers[i], fmt.Sprintf("--initial-cluster=m1=%s,m2=%s", peers[0], peers[1])}
	}
	requireServesGRPCAndJSON(t, c.Start().Follower().ClientURL)
}

func TestListenOnAUnixSocket(t *testing.T) {
	ctx := begin(t)
	path := filepath.Join(harness.TempDir(t), "client.sock")
	m := startListening(t, "unix://"+path)
	overSocket := &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", path) },
	}}
	for range 2 { // The second time, the file of a killed server is in the way.
		put(t, harness.NewClient(t, "unix://"+path), "k", "v")
		require.Contains(t, must(tryHTTP(ctx, overSocket, http.MethodPost, "http://localhost/v3/kv/range", `{"key":"aw=="}`))(t).body, `"dg=="`)
		m.Kill()
		m.Start()
	}
}

func TestListenForHTTPApart(t *testing.T) {
	ctx := begin(t)
	httpURL := harness.URL(t)
	m := harness.Single(t, "--listen-client-http-urls="+httpURL)
	put(t, m.Client(), "k", "v")
	require.Contains(t, httpDo(t, http.MethodPost, httpURL+"/v3/kv/range", `{"key":"aw=="}`).body, `"dg=="`)
	require.Equal(t, 200, httpGet(t, httpURL+"/health").status)

	reply, _ := tryHTTP(ctx, httpClient, http.MethodPost, m.ClientURL+"/v3/kv/range", `{"key":"aw=="}`)
	require.NotEqual(t, 200, reply.status, "the gRPC port serves JSON")
	require.Error(t, errorOf(pb.NewKVClient(harness.Dial(t, httpURL)).Range(ctx, &pb.RangeRequest{Key: []byte("k")})), "the HTTP port serves gRPC")
}

func TestListenRefusesWhatIsTaken(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1)
	m, rival := c.Members[0], c.NewMember()
	rival.ClientURL = m.ClientURL
	rival.Launch()
	require.Equal(t, 1, rival.Wait().ExitCode())
	require.Contains(t, strings.ToLower(rival.Log()), "address already in use")
	put(t, m.Client(), "k", "undisturbed")
}
