package differential

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"bulkhead/tests/interop/harness"
)

// HTTPRequest is the bytes of one HTTP/1 request, well-formed or not. It changes nothing in the store.
type HTTPRequest struct{ Method, Text string }

var (
	// HTTPMethods and HTTPPaths suit HTTP/2 as well.
	HTTPMethods = []string{"GET", "POST", "HEAD", "PUT", "DELETE", "OPTIONS", "PATCH", "TRACE", "get", "BREW"}
	HTTPPaths   = []string{
		"/health", "/version", "/livez", "/readyz", "/readyz/non_learner", "/metrics", "/debug/vars", "/v3/kv/range", "/v3beta/kv/range",
		"/", "/nothing", "/health/", "/HEALTH", "/health;x", "/health?", "/livez/", "/livez/nothing", "/v2/keys", "/v3", "/v3?a=b", "/v3/", "/v3beta",
		"/v3/kv", "/v3/kv/range/", "/v3/kv/range?x=%zz", "/v3/kv/%72ange", "/v3/kv%2Frange", "/v3%2Fkv/range", "/livez%2Fserializable_read", "/%68ealth",
		"/health%00", "//health", "/./health", "/x/../health?a=<b>&c", "/../..", "/health/.", "/x//y/", "//v3/kv/range", "/v3//kv/range", "/v3/kv/../kv/range",
		"/%2e/health", "/readyz?verbose", "/readyz?verbose=false&exclude=non_learner", "/readyz?exclude=nothing", "/readyz?verbose;x", "/readyz?verbose=%zz",
		"/health?serializable=true&exclude=",
	}
	oddTargets = []string{
		"*", "health", "", "/%", "/%zz", "/a b", "/a\tb", "/\x7f", "/é", "/health#x", "?", "http://h/health", "HTTP://u@h:1/version?x", "http://h", "http://h?x",
		"http://h:x/health", "x:/health", "x:y", "://h/health", "h:80",
	}
	oddMethods  = []string{"CONNECT", "", "GE(T", "GET ", " GET", "G\x00T"}
	oddVersions = []string{"HTTP/1.2", "HTTP/0.9", "HTTP/2.0", "HTTP/1", "HTTP/1.10", "http/1.1", "HTTP/1.1 ", "", "HTTP/1.1\r"}
	oddHosts    = []string{"", "Host:\n", "host:h\n", "Host: [::1]:1\n", "Host: a\nHost: a\n", "Host: a b\n", "Host: a/b\n", " Host: h\n", "Host:\n h\n"}
	oddHeaders  = []string{
		"A:", "A:\t b \t", "A: é", "A: b\n c\n\td", "A: b\n ", "A : b", "A B: c", ": b", "A", "é: b", "A: \x00", "A: \x7f", "A: b\rc", "A: b\nA: c",
		"Connection: close", "Connection: keep-alive", "Connection: x, CLOSE", "Connection:\n close", "Connection: Upgrade\nUpgrade: h2c", "Proxy-Connection: close",
		"Expect:", "Expect: more", "Accept: text/html", "Content-Type: text/plain", "Content-Type: application/grpc", "TE: trailers", "Range: bytes=0-1",
		"Grpc-Timeout: 1H", "Grpc-Timeout: soon", "Authorization: Basic eDp5", "Cookie: " + strings.Repeat("x", 3000),
	}
	bodies = []string{ // The headers that frame each, an empty line, and itself.
		"Content-Length: 14\n\n{K}", "content-length:014\n\n{K}", "Content-Length: 14\nContent-Length: 14\n\n{K}", "Content-Length: 0\n\n",
		"Content-Length: 14\nContent-Length: 014\n\n{K}", "Content-Length: 14, 14\n\n{K}", "Content-Length: +14\n\n{K}", "Content-Length:\n\n",
		"Content-Length: 99999999999999999999\n\n",
	}
	chunkedBodies = []string{
		"Transfer-Encoding: chunked\n\ne\r\n{K}\r\n0\r\n\r\n", "Transfer-Encoding: CHUNKED\n\n00E \r\n{K}\r\n1;a=\"b\r\n \r\n0\r\nT: v\r\n\r\n",
		"Transfer-Encoding: identity\n\n", "Transfer-Encoding: gzip, chunked\n\n", "Transfer-Encoding: chunked\nTransfer-Encoding: chunked\n\n",
	}
)

type httpParts struct{ method, target, version, host, header, body, lineEnd string }

func (p httpParts) request() HTTPRequest {
	framing, body, ok := strings.Cut(p.body, "\n\n")
	head := p.method + " " + p.target + " " + p.version + "\n" + p.host
	if p.header != "" {
		head += p.header + "\n"
	}
	if ok {
		head += framing + "\n"
	}
	return HTTPRequest{p.method, strings.ReplaceAll(head+"\n", "\n", p.lineEnd) + strings.ReplaceAll(body, "{K}", `{"key":"aw=="}`)}
}

// HTTPRequests has every method with every path, each oddity alone in a plain request, and so many random mixtures.
func HTTPRequests(seed uint64, mixtures int) (requests []HTTPRequest) {
	plain := httpParts{method: "GET", target: "/health", version: "HTTP/1.1", host: "Host: h\n", lineEnd: "\r\n"}
	post := plain
	post.method, post.target, post.body = "POST", "/v3/kv/range", bodies[0]
	for _, method := range HTTPMethods {
		for _, path := range append(HTTPPaths, "*") {
			p := post
			p.method, p.target = method, path
			requests = append(requests, p.request())
		}
	}
	random := rand.New(rand.NewPCG(seed, 0))
	mixed := make([]httpParts, mixtures)
	for i := range mixed {
		mixed[i] = []httpParts{plain, post}[i%2]
	}
	vary := func(field func(*httpParts) *string, oneIn int, values ...string) {
		for _, value := range values {
			for _, p := range []httpParts{plain, post} {
				*field(&p) = value
				requests = append(requests, p.request())
			}
		}
		for i := range mixed {
			if oneIn > 0 && random.IntN(oneIn) == 0 {
				*field(&mixed[i]) = values[random.IntN(len(values))]
			}
		}
	}
	// What has a status of its own stays out of the mixtures: which of two faults is reported may differ.
	vary(func(p *httpParts) *string { return &p.method }, 4, HTTPMethods...)
	vary(func(p *httpParts) *string { return &p.method }, 0, oddMethods...)
	vary(func(p *httpParts) *string { return &p.target }, 3, HTTPPaths...)
	vary(func(p *httpParts) *string { return &p.target }, 8, oddTargets...)
	vary(func(p *httpParts) *string { return &p.version }, 3, "HTTP/1.0")
	vary(func(p *httpParts) *string { return &p.version }, 0, oddVersions...)
	vary(func(p *httpParts) *string { return &p.host }, 6, oddHosts...)
	vary(func(p *httpParts) *string { return &p.header }, 2, oddHeaders...)
	vary(func(p *httpParts) *string { return &p.body }, 4, bodies...)
	vary(func(p *httpParts) *string { return &p.body }, 0, chunkedBodies...)
	vary(func(p *httpParts) *string { return &p.lineEnd }, 2, "\n")
	for _, p := range mixed {
		requests = append(requests, p.request())
	}
	return requests
}

// AskHTTP sends the request on a connection of its own, and describes the answer and whether the connection lasted.
func AskHTTP(address string, request HTTPRequest) (string, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(harness.Patience))
	reader := bufio.NewReader(conn)
	exchange := func(request HTTPRequest) (string, error) {
		if _, err := io.WriteString(conn, request.Text); err != nil {
			return "", err
		}
		response, err := http.ReadResponse(reader, &http.Request{Method: request.Method})
		if err != nil {
			return "", err
		}
		return DescribeHTTP(response)
	}
	// etcd hangs up on a first line that it cannot take for HTTP/1, before Go's server sees it.
	sound := HTTPRequest{"GET", "GET /livez HTTP/1.1\r\nHost: h\r\n\r\n"}
	if _, err := exchange(sound); err != nil {
		return "", err
	}
	answer, err := exchange(request)
	if err != nil || strings.HasPrefix(answer, "400") { // Whether that closes the connection is the server's choice.
		return answer, err
	}
	// HTTP/1.0 has no chunks, so etcd ends a long answer by hanging up, where Bulkhead gives its length.
	if line, _, _ := strings.Cut(request.Text, "\n"); strings.Contains(line, " HTTP/1.0") &&
		(strings.Contains(line, " /metrics ") || strings.Contains(line, " /debug/vars ")) {
		return answer, nil
	}
	_, err = exchange(sound)
	return fmt.Sprintf("%s\nkept open: %v", answer, err == nil), nil
}

// DescribeHTTP reads a response, and keeps what two servers should agree on.
func DescribeHTTP(response *http.Response) (string, error) {
	defer response.Body.Close()
	bytes, err := io.ReadAll(response.Body)
	if err != nil {
		return "", err
	}
	body, kind := string(bytes), response.Header.Get("Content-Type")
	text := fmt.Sprint(response.StatusCode)
	switch {
	case !strings.HasPrefix(kind, "application/json") && (response.StatusCode >= 500 || response.StatusCode == 400 || response.StatusCode == 417):
		return text, nil // The words for a malformed request are each server's own.
	case strings.HasPrefix(kind, "application/json") || strings.Contains(kind, "version=0.0.4"):
		// The gRPC and JSON rounds, and the test of metrics, compare these.
		kind, _, _ = strings.Cut(kind, ";")
		body = fmt.Sprint("empty: ", body == "")
	case strings.HasPrefix(body, "[+]"): // etcd runs its checks in any order.
		body = strings.Join(slices.Sorted(strings.Lines(body)), "")
	}
	for _, name := range []string{"Location", "Allow", "X-Content-Type-Options", "Access-Control-Allow-Origin", "Access-Control-Allow-Methods"} {
		if value := response.Header.Get(name); value != "" {
			text += fmt.Sprintf("\n%s: %s", name, value)
		}
	}
	return fmt.Sprintf("%s\nContent-Type: %s\n%q", text, kind, body), nil
}
