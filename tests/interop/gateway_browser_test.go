package interop

import (
	"net/http"
	"strings"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

const firefox = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"

// statusOf sends a request to url with these headers. The method WS opens a WebSocket.
func statusOf(t *testing.T, method, url string, headers ...string) (status int, body string) {
	if method != "WS" {
		path := map[bool]string{true: "/health", false: "/v3/kv/put"}[method == http.MethodGet]
		reply := httpDo(t, method, url+path, `{"key":"aw=="}`, headers...)
		return reply.status, reply.body
	}
	header := http.Header{}
	for i := 0; i < len(headers); i += 2 {
		header.Set(headers[i], headers[i+1])
	}
	socket, response, err := (&websocket.Dialer{}).Dial(strings.Replace(url, "http", "ws", 1)+"/v3/watch", header)
	if err == nil {
		socket.Close()
		return 200, ""
	}
	require.NotNil(t, response, err)
	text := make([]byte, 1024)
	size, _ := response.Body.Read(text)
	return response.StatusCode, string(text[:size])
}

func TestGatewayKeepsForeignPagesOut(t *testing.T) {
	t.Parallel()
	// Each request goes to the test's own server. The names are only in its headers.
	const foreign, name = "http://page.example", "page.example:2379"
	for _, flags := range [][]string{nil, {"--cors=*"}, {"--host-whitelist=*"}} {
		m := harness.Single(t, flags...)
		for _, url := range []string{m.ClientURL, grpcProxyFor(t, m, flags...).url} {
			for _, each := range []struct {
				method    string
				headers   []string
				refusedBy string
			}{
				{"POST", []string{"Origin", foreign, "User-Agent", firefox, "Content-Type", "text/plain"}, "--cors"},
				{"POST", []string{"Origin", "null"}, "--cors"},
				{"POST", []string{"Origin", "http://127.0.0.1:1"}, "--cors"},
				{"OPTIONS", []string{"Origin", foreign}, "--cors"},
				{"WS", []string{"Origin", foreign}, "--cors"},
				{"WS", []string{"Origin", "http://localhost:1", "User-Agent", firefox}, "--cors"},
				{"POST", []string{"Host", name, "Origin", "http://" + name}, "--host-whitelist"},
				{"WS", []string{"Host", name, "Origin", "http://" + name, "User-Agent", firefox}, "--host-whitelist"},
				{"GET", []string{"Host", name, "User-Agent", firefox, "Accept-Language", "en"}, "--host-whitelist"},

				{"POST", nil, ""},
				{"POST", []string{"Host", name}, ""},
				{"POST", []string{"Host", name, "User-Agent", "Mozilla/5.0 (Windows NT 10.0) PowerShell/7.4"}, ""},
				{"POST", []string{"Host", name, "Sec-Fetch-Mode", "cors", "Accept-Language", "*", "User-Agent", "node"}, ""},
				{"GET", []string{"Host", name, "User-Agent", "kube-probe/1.34"}, ""},
				{"WS", []string{"Host", name, "Origin", "http://" + name}, ""},
				{"WS", []string{"Origin", "http://localhost/"}, ""},
				{"POST", []string{"Origin", url, "User-Agent", firefox}, ""},
				{"GET", []string{"User-Agent", firefox, "Accept-Language", "en"}, ""},
			} {
				status, body := statusOf(t, each.method, url, each.headers...)
				opened := flags != nil && (flags[0] == "--cors=*" || flags[0] == each.refusedBy+"=*")
				if each.refusedBy == "" || opened {
					require.Equal(t, 200, status, "%v with %v: %s", each, flags, body)
				} else {
					require.Equal(t, map[string]int{"--cors": 403, "--host-whitelist": 421}[each.refusedBy], status, "%v with %v", each, flags)
					require.Contains(t, body, each.refusedBy)
				}
			}
		}
	}
}
