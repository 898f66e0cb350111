package interop

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"bulkhead/tests/interop/harness"
)

// In base64, "k" is aw== and "v" is dg==.

var fullHeader = regexp.MustCompile(`"header":\s*\{\s*"cluster_id":\s*"\d+",\s*"member_id":\s*"\d+",\s*(?:"revision":\s*"(\d+)",\s*)?"raft_term":\s*"\d+"\s*\}`)

// requireJSON compares an answer in which each complete header is written as "header":"@revision".
func requireJSON(t testing.TB, want, got string) {
	t.Helper()
	require.JSONEq(t, want, fullHeader.ReplaceAllString(got, `"header":"@$1"`))
}

// post returns the body of a successful call.
func post(t testing.TB, m *harness.Member, route, body string) string {
	t.Helper()
	reply := httpDo(t, http.MethodPost, m.ClientURL+route, body)
	require.Equal(t, 200, reply.status, "%s: %s", route, reply.body)
	require.Equal(t, "application/json", reply.header.Get("Content-Type"))
	return reply.body
}

// postStream returns a function that reads the next line of the response.
func postStream(ctx context.Context, t testing.TB, m *harness.Member, route, body string) func() string {
	t.Helper()
	response := must(httpClient.Do(must(http.NewRequestWithContext(ctx, http.MethodPost, m.ClientURL+route, strings.NewReader(body)))(t)))(t)
	t.Cleanup(func() { response.Body.Close() })
	require.Equal(t, 200, response.StatusCode)
	require.Equal(t, []string{"chunked"}, response.TransferEncoding)
	lines := bufio.NewReader(response.Body)
	return func() string { return must(lines.ReadString('\n'))(t) }
}

func TestGatewayKV(t *testing.T) {
	t.Parallel()
	m := harness.Single(t)
	const kv = `{"key":"aw==","create_revision":"2","mod_revision":"2","version":"1","value":"dg=="}`
	requireJSON(t, `{"header":"@2"}`, post(t, m, "/v3/kv/put", `{"key":"aw==","value":"dg==","unknown":[1]}`))
	requireJSON(t, `{"header":"@2","kvs":[`+kv+`],"count":"1"}`, post(t, m, "/v3/kv/range", `{"key":"aw==","revision":2}`))
	requireJSON(t, `{"header":"@2","count":"1"}`, post(t, m, "/v3beta/kv/range", `{"key":"AA==","rangeEnd":"AA==","countOnly":true,"limit":"1"}`))
	requireJSON(t, `{"header":"@3","succeeded":true,"responses":[{"response_txn":{"header":{},"succeeded":true,"responses":[
		{"response_delete_range":{"header":{"revision":"3"},"deleted":"1","prev_kvs":[`+kv+`]}}]}}]}`,
		post(t, m, "/v3/kv/txn", `{"compare":[{"key":"aw==","target":"MOD","result":"GREATER","mod_revision":1}],"retry":null,
			"success":[{"request_txn":{"success":[{"requestDeleteRange":{"key":"aw==","prev_kv":true}}]}}]}`))
	requireJSON(t, `{"header":"@3"}`, post(t, m, "/v3/kv/deleterange", `{"key":"aw=="}`))
	requireJSON(t, `{"header":"@3"}`, post(t, m, "/v3/kv/compaction", `{"revision":"3"}`))
	form := httpDo(t, http.MethodPost, m.ClientURL+"/v3/kv/range", `{"key":"aw=="}`, "Content-Type", "application/x-www-form-urlencoded")
	requireJSON(t, `{"header":"@3"}`, form.body)
}

func TestGatewayLeasesLocksAndElections(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	for _, prefix := range []string{"/v3/lease/", "/v3/kv/lease/"} {
		requireJSON(t, `{"header":"@1","ID":"10","TTL":"600"}`, post(t, m, "/v3/lease/grant", `{"ID":10,"TTL":600}`))
		requireJSON(t, `{"header":"@1","leases":[{"ID":"10"}]}`, post(t, m, prefix+"leases", ``))
		requireJSON(t, `{"header":"@1"}`, post(t, m, prefix+"revoke", `{"ID":"10"}`))
		requireJSON(t, `{"header":"@1","ID":"10","TTL":"-1"}`, post(t, m, prefix+"timetolive", `{"ID":"10"}`))
	}
	post(t, m, "/v3/lease/grant", `{"ID":10,"TTL":600}`)
	// The response ends because the request did.
	renewals := strings.SplitAfter(post(t, m, "/v3/lease/keepalive", `{"ID":10} {"ID":11}`), "\n")
	require.Len(t, renewals, 3)
	requireJSON(t, `{"result":{"header":"@1","ID":"10","TTL":"600"}}`, renewals[0])
	requireJSON(t, `{"result":{"header":"@1","ID":"11"}}`, renewals[1])

	const key = `"ay9h"` // k/a
	requireJSON(t, `{"header":"@2","key":`+key+`}`, post(t, m, "/v3/lock/lock", `{"name":"aw==","lease":10}`))
	requireJSON(t, `{"header":"@3"}`, post(t, m, "/v3/lock/unlock", `{"key":`+key+`}`))

	const leader = `"leader":{"name":"aw==","key":` + key + `,"rev":"4","lease":"10"}`
	requireJSON(t, `{"header":"@4",`+leader+`}`, post(t, m, "/v3/election/campaign", `{"name":"aw==","lease":10}`))
	observe := postStream(ctx, t, m, "/v3/election/observe", `{"name":"aw=="}`)
	require.Contains(t, observe(), key)
	post(t, m, "/v3/election/proclaim", `{`+leader+`,"value":"dg=="}`)
	const state = `{"header":"@5","kv":{"key":` + key + `,"create_revision":"4","mod_revision":"5","version":"2","value":"dg==","lease":"10"}}`
	requireJSON(t, `{"result":`+state+`}`, observe())
	requireJSON(t, state, post(t, m, "/v3/election/leader", `{"name":"aw=="}`))
	requireJSON(t, `{"header":"@6"}`, post(t, m, "/v3/election/resign", `{`+leader+`}`))
}

func TestGatewayClusterAndMaintenance(t *testing.T) {
	t.Parallel()
	m := harness.Single(t)
	self := fmt.Sprintf(`{"ID":"%d","name":"m1","peerURLs":[%q],"clientURLs":[%q]}`, m.ID(), m.PeerURL, m.ClientURL)
	requireJSON(t, `{"header":"@","members":[`+self+`]}`, post(t, m, "/v3/cluster/member/list", `{}`))
	var added struct{ Member struct{ ID string } }
	require.NoError(t, json.Unmarshal([]byte(post(t, m, "/v3/cluster/member/add", fmt.Sprintf(`{"peerURLs":[%q],"isLearner":true}`, harness.URL(t)))), &added))
	id, moved := added.Member.ID, harness.URL(t)
	require.Equal(t, 400, httpDo(t, http.MethodPost, m.ClientURL+"/v3/cluster/member/promote", `{"ID":`+id+`}`).status)
	require.Contains(t, post(t, m, "/v3/cluster/member/update", fmt.Sprintf(`{"ID":%s,"peerURLs":[%q]}`, id, moved)), moved)
	requireJSON(t, `{"header":"@","members":[`+self+`]}`, post(t, m, "/v3/cluster/member/remove", `{"ID":`+id+`}`))

	requireJSON(t, `{"header":"@1"}`, post(t, m, "/v3/maintenance/alarm", `{"action":"GET"}`))
	requireJSON(t, `{}`, post(t, m, "/v3/maintenance/defragment", ``))
	requireJSON(t, `{}`, post(t, m, "/v3/maintenance/transfer-leadership", fmt.Sprintf(`{"targetID":"%d"}`, m.ID())))
	requireJSON(t, `{"header":"@1","hash":1084519789,"compact_revision":"-1","hash_revision":"1"}`, post(t, m, "/v3/maintenance/hashkv", ``))
	require.Regexp(t, `"hash":\s*\d+`, post(t, m, "/v3/maintenance/hash", ``))
	require.Regexp(t, `"dbSize":\s*"\d+"`, post(t, m, "/v3/maintenance/status", ``))
}

func TestGatewayErrors(t *testing.T) {
	t.Parallel()
	m := harness.Single(t)
	post(t, m, "/v3/lease/grant", `{"ID":1,"TTL":600}`)
	post(t, m, "/v3/maintenance/alarm", `{"action":"ACTIVATE","memberID":1,"alarm":"NOSPACE"}`)
	for _, test := range []struct {
		verb, route, body string
		status, code      int
		message           string // Empty where it is the JSON parser's.
	}{
		{"POST", "/v3/kv/range", ``, 400, 3, "etcdserver: key is not provided"},
		{"POST", "/v3/kv/range", `{"key":`, 400, 3, ""},
		{"POST", "/v3/kv/range", `{"key":"not base64!"}`, 400, 3, ""},
		{"POST", "/v3/kv/range", `{"key":"aw==","revision":9}`, 400, 11, futureText},
		{"POST", "/v3/lease/revoke", `{"ID":2}`, 404, 5, "etcdserver: requested lease not found"},
		{"POST", "/v3/kv/put", `{"key":"aw=="}`, 429, 8, noSpaceText},
		{"POST", "/v3/election/leader", `{"name":"aw=="}`, 500, 2, "election: no leader"},
		{"POST", "/v3/kv/nothing", `{}`, 404, 5, "Not Found"},
		{"GET", "/v3/kv/range", ``, 501, 12, "Method Not Allowed"},
	} {
		reply := httpDo(t, test.verb, m.ClientURL+test.route, test.body)
		var body struct {
			Code    int
			Message string
		}
		require.NoError(t, json.Unmarshal([]byte(reply.body), &body), "%+v: %s", test, reply.body)
		require.Equal(t, test.status, reply.status, "%+v", test)
		require.Equal(t, test.code, body.Code, "%+v", test)
		require.NotEmpty(t, body.Message)
		if test.message != "" {
			require.Equal(t, test.message, body.Message)
		}
	}
	require.Equal(t, 404, httpGet(t, m.ClientURL+"/v2/keys/k").status)
}

func TestGatewayWatch(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	next := postStream(ctx, t, m, "/v3/watch", `{"create_request":{"key":"aw=="}}{"create_request":{"key":"dg==","watch_id":"5"}}`)
	requireJSON(t, `{"result":{"header":"@1","created":true}}`, next())
	requireJSON(t, `{"result":{"header":"@1","watch_id":"5","created":true}}`, next())
	put(t, m.Client(), "k", "v")
	requireJSON(t, `{"result":{"header":"@2","events":[
		{"kv":{"key":"aw==","create_revision":"2","mod_revision":"2","version":"1","value":"dg=="}}]}}`, next())
	must(m.Client().Delete(ctx, "k"))(t)
	requireJSON(t, `{"result":{"header":"@3","events":[{"type":"DELETE","kv":{"key":"aw==","mod_revision":"3"}}]}}`, next())
}

func TestGatewayMetadataAndStreamErrors(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 2)
	m := c.Follower()
	request := must(http.NewRequestWithContext(ctx, http.MethodPost, m.ClientURL+"/v3/watch", strings.NewReader(`{"create_request":{"key":"aw=="}}`)))(t)
	request.Header.Set("Grpc-Metadata-hasleader", "true")
	response := must(httpClient.Do(request))(t)
	defer response.Body.Close()
	type line struct {
		Result struct{ Created bool }
		Error  struct {
			Code    int
			Message string
		}
	}
	var first, last line
	lines := json.NewDecoder(response.Body)
	require.NoError(t, lines.Decode(&first))
	require.True(t, first.Result.Created)

	c.Leader().Kill()
	require.NoError(t, lines.Decode(&last))
	require.Equal(t, 14, last.Error.Code)
	require.Equal(t, noLeaderText, last.Error.Message)
	require.False(t, lines.More())
	require.Equal(t, 503, httpDo(t, http.MethodPost, m.ClientURL+"/v3/kv/range", `{"key":"aw=="}`, "Grpc-Metadata-hasleader", "true").status)
	require.Equal(t, 504, httpDo(t, http.MethodPost, m.ClientURL+"/v3/kv/range", `{"key":"aw=="}`, "Grpc-Timeout", "100m").status)
}

func TestGatewayWebSocket(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	open := func(route string) (send func(string), next func() string) {
		socket, _, err := (&websocket.Dialer{}).DialContext(ctx, strings.Replace(m.ClientURL, "http", "ws", 1)+route, nil)
		require.NoError(t, err)
		t.Cleanup(func() { socket.Close() })
		socket.SetReadDeadline(time.Now().Add(harness.Patience))
		send = func(text string) { require.NoError(t, socket.WriteMessage(websocket.TextMessage, []byte(text))) }
		return send, func() string {
			kind, message, err := socket.ReadMessage()
			require.NoError(t, err)
			require.Equal(t, websocket.TextMessage, kind)
			return string(message)
		}
	}
	send, next := open("/v3/watch")
	send(`{"create_request":{"key":"aw==","watch_id":3}}`)
	requireJSON(t, `{"result":{"header":"@1","watch_id":"3","created":true}}`, next())
	put(t, m.Client(), "k", strings.Repeat("vvv", 50_000))
	require.Contains(t, next(), `"`+strings.Repeat("dnZ2", 50_000)+`"`)
	send(`{"cancel_request":{"watch_id":3}}`)
	requireJSON(t, `{"result":{"header":"@2","watch_id":"3","canceled":true}}`, next())

	must(pb.NewLeaseClient(m.Conn()).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: 7, TTL: longTTL}))(t)
	send, next = open("/v3/lease/keepalive")
	for range 2 {
		send(`{"ID":7}`)
		requireJSON(t, `{"result":{"header":"@2","ID":"7","TTL":"600"}}`, next())
	}
}

func TestGatewayCORS(t *testing.T) {
	t.Parallel()
	const allowed = "Access-Control-Allow-Origin"
	open := httpDo(t, http.MethodOptions, harness.Single(t, "--cors=*").ClientURL+"/v3/kv/put", "", "Origin", "http://any.example")
	require.Equal(t, 200, open.status)
	require.Equal(t, "*", open.header.Get(allowed))
	require.Equal(t, "POST, GET, OPTIONS, PUT, DELETE", open.header.Get("Access-Control-Allow-Methods"))
	require.Equal(t, "accept, content-type, authorization", open.header.Get("Access-Control-Allow-Headers"))

	m := harness.Single(t, "--cors=http://a.example:8080,http://b.example:8080")
	for origin, want := range map[string]string{"http://b.example:8080": "http://b.example:8080", "http://c.example:8080": ""} {
		reply := httpDo(t, http.MethodPost, m.ClientURL+"/v3/kv/range", `{"key":"aw=="}`, "Origin", origin)
		require.Equal(t, map[bool]int{true: 200, false: 403}[want != ""], reply.status)
		require.Equal(t, want, reply.header.Get(allowed))
	}
}

func TestGatewayHostWhitelist(t *testing.T) {
	t.Parallel()
	m := harness.Single(t, "--host-whitelist=a.example,b.example")
	for host, want := range map[string]int{"a.example": 200, "b.example:1234": 200, "c.example": 421, "127.0.0.1": 421} {
		require.Equal(t, want, httpGet(t, m.ClientURL+"/version", "Host", host).status, host)
		require.Equal(t, want, httpDo(t, http.MethodPost, m.ClientURL+"/v3/kv/put", `{"key":"aw=="}`, "Host", host).status, host)
	}
	require.EqualValues(t, 2, get(t, m.Client(), "k").Kvs[0].Version, "refused requests do nothing, and gRPC is exempt")
}

func TestGatewayOff(t *testing.T) {
	t.Parallel()
	m := harness.Single(t, "--enable-grpc-gateway=false")
	require.Equal(t, 404, httpDo(t, http.MethodPost, m.ClientURL+"/v3/kv/range", `{"key":"aw=="}`).status)
	require.Equal(t, 200, httpGet(t, m.ClientURL+"/health").status)
}

func TestGatewayVersionAndProbes(t *testing.T) {
	t.Parallel()
	m := harness.Single(t)
	harness.Eventually(t, "the versions to be decided", func(context.Context) error {
		var versions map[string]string
		require.NoError(t, json.Unmarshal([]byte(httpGet(t, m.ClientURL+"/version").body), &versions))
		return expect("map[etcdcluster:3.7.0 etcdserver:3.7.4 storage:3.7.0]", fmt.Sprint(versions))
	})
	require.JSONEq(t, httpGet(t, m.ClientURL+"/version").body, httpGet(t, m.PeerURL+"/version").body)
	require.JSONEq(t, `{"health":"true","reason":""}`, httpGet(t, m.ClientURL+"/health").body)
	for path, checks := range map[string][]string{
		"/livez":          nil,
		"/readyz":         nil,
		"/livez?verbose":  {"serializable_read"},
		"/readyz?verbose": {"data_corruption", "serializable_read", "linearizable_read", "non_learner"},
		"/readyz?verbose&exclude=non_learner&exclude=data_corruption": {"serializable_read", "linearizable_read"},
		"/readyz/linearizable_read?verbose":                           {"linearizable_read"},
	} {
		want := []string{"ok\n"}
		for _, check := range checks {
			want = append(want, "[+]"+check+" ok\n")
		}
		reply := httpGet(t, m.ClientURL+path)
		require.Equal(t, 200, reply.status, path)
		require.ElementsMatch(t, append(want, ""), strings.SplitAfter(reply.body, "\n"), path)
	}
	for _, path := range []string{"/version", "/health", "/livez", "/readyz"} {
		require.Equal(t, 405, httpDo(t, http.MethodPost, m.ClientURL+path, "").status, path)
	}
}
