package interop

import (
	"fmt"
	"net/http"
	"net/http/httptrace"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/differential"
	"bulkhead/tests/interop/harness"
)

// httpServer is a member and the URL of its metrics port.
type httpServer struct {
	*harness.Member
	metricsURL string
}

// httpServers starts etcd and Bulkhead, each open to every origin and host, as etcd is by default.
func httpServers(t *testing.T, ca *harness.CA) (servers []httpServer) {
	for _, binary := range []string{harness.ReferenceBinary(), harness.ServerBinary()} {
		url := harness.URL(t)
		flags := []string{"--cors=*", "--host-whitelist=*", "--listen-metrics-urls=" + url}
		servers = append(servers, httpServer{harness.New(t, harness.Config{Size: 1, Binary: binary, CA: ca, Flags: flags}).Start().Members[0], url})
	}
	return servers
}

func requireSameAnswer(t *testing.T, servers []httpServer, request string, ask func(httpServer) (string, error)) {
	t.Helper()
	var answers []string
	for _, server := range servers {
		answer, err := ask(server)
		require.NoError(t, err, "%.300q to %s", request, server.Binary)
		answers = append(answers, answer)
	}
	if answers[0] != answers[1] {
		t.Errorf("%.300q\netcd:     %.300q\nBulkhead: %.300q", request, answers[0], answers[1])
	}
}

func TestDifferentialHTTP1(t *testing.T) {
	t.Parallel()
	servers := httpServers(t, nil)
	for i, request := range differential.HTTPRequests(harness.Seed(t), 1000) {
		requireSameAnswer(t, servers, request.Text, func(s httpServer) (string, error) {
			return differential.AskHTTP(strings.TrimPrefix(s.ClientURL, "http://"), request)
		})
		if i%4 == 0 && !strings.Contains(request.Text, "/version") { // Only Bulkhead serves that here.
			requireSameAnswer(t, servers, "metrics port: "+request.Text, func(s httpServer) (string, error) {
				return differential.AskHTTP(strings.TrimPrefix(s.metricsURL, "http://"), request)
			})
		}
	}
}

func TestDifferentialHTTP2(t *testing.T) {
	t.Parallel()
	servers := httpServers(t, newCA(t))
	client := httpsClient(t, harness.TLSFor(servers[0].ClientURL), true)
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	compare := func(method, path, expectation string) {
		requireSameAnswer(t, servers, fmt.Sprintln(method, path, expectation), func(s httpServer) (string, error) {
			continued := false
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got100Continue: func() { continued = true }})
			request := must(http.NewRequestWithContext(ctx, method, s.ClientURL+path, strings.NewReader(`{"key":"aw=="}`)))(t)
			if expectation != "" {
				request.Header.Set("Expect", expectation)
			}
			response, err := client.Do(request)
			if err != nil {
				return "", err
			}
			answer, err := differential.DescribeHTTP(response)
			return fmt.Sprintln(response.Proto, "continued:", continued, answer), err
		})
	}
	for _, method := range differential.HTTPMethods {
		for _, path := range differential.HTTPPaths {
			compare(method, path, "")
		}
	}
	for _, http2 := range []bool{true, false} {
		client = httpsClient(t, harness.TLSFor(servers[0].ClientURL), http2)
		client.Transport.(*http.Transport).ExpectContinueTimeout = harness.Patience - 10*time.Second
		for _, path := range []string{"/v3/kv/range", "/nothing", "/health"} {
			for _, expectation := range []string{"100-continue", "100-Continue", "more"} {
				compare("POST", path, expectation)
			}
		}
	}
}
