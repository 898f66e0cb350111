package interop

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"bulkhead/tests/interop/harness"
)

// walkRequests has a request for each RPC that an empty one does not suit. Each is sent twice: about
// what is alice's, and about what is bob's. $NAME is then that name, $KEY a key under it, $QUEUE an
// election under it that has a leader, and $LEASE a lease with a key under it.
var walkRequests = map[string][]string{
	"Range":       {`{"key":$KEY}`, `{"key":$KEY,"range_end":"AA==","serializable":true}`},
	"RangeStream": {`{"key":$KEY}`},
	"Put":         {`{"key":$KEY}`, `{"key":"YWxpY2UveA==","lease":$LEASE}`},
	"DeleteRange": {`{"key":$KEY}`},
	"Txn":         {`{"compare":[{"key":$KEY}]}`, `{"failure":[{"request_put":{"key":$KEY}}]}`},
	"Compact":     {`{"revision":999999}`},
	"Watch":       {`{"create_request":{"key":$KEY,"start_revision":1}}`},

	"LeaseGrant":      {`{"TTL":600}`},
	"LeaseRevoke":     {`{"ID":$LEASE}`},
	"LeaseKeepAlive":  {`{"ID":$LEASE}`},
	"LeaseTimeToLive": {`{"ID":$LEASE}`, `{"ID":$LEASE,"keys":true}`},

	"MemberAdd":     {`{"peerURLs":["$PEER"],"isLearner":true}`},
	"MemberRemove":  {`{"ID":5}`},
	"MemberUpdate":  {`{"ID":5,"peerURLs":["$PEER"]}`},
	"MemberPromote": {`{"ID":5}`},
	"MemberList":    {`{}`, `{"linearizable":true}`},
	"Alarm":         {`{}`, `{"action":"DEACTIVATE","alarm":"NOSPACE"}`},
	"MoveLeader":    {`{"targetID":5}`},
	"Downgrade":     {`{"version":"3.6"}`},

	"Authenticate":         {`{"name":"$NAME","password":"alice's pässword"}`},
	"UserAdd":              {`{"name":"new-$NAME","password":"p"}`},
	"UserGet":              {`{"name":"$NAME"}`},
	"UserDelete":           {`{"name":"new-$NAME"}`},
	"UserChangePassword":   {`{"name":"$NAME","password":"$NAME's pässword"}`},
	"UserGrantRole":        {`{"user":"$NAME","role":"$NAME"}`},
	"UserRevokeRole":       {`{"name":"$NAME","role":"root"}`},
	"RoleAdd":              {`{"name":"new-$NAME"}`},
	"RoleGet":              {`{"role":"$NAME"}`},
	"RoleDelete":           {`{"role":"new-$NAME"}`},
	"RoleGrantPermission":  {`{"name":"$NAME","perm":{"key":"eg=="}}`},
	"RoleRevokePermission": {`{"role":"$NAME","key":"eg=="}`},

	"Lock":     {`{"name":$KEY,"lease":$LEASE}`},
	"Unlock":   {`{"key":$KEY}`},
	"Campaign": {`{"name":$KEY,"lease":$LEASE}`},
	"Proclaim": {`{"leader":{"key":$KEY,"rev":1,"lease":$LEASE}}`},
	"Leader":   {`{"name":$QUEUE}`},
	"Observe":  {`{"name":$QUEUE}`},
	"Resign":   {`{"leader":{"key":$KEY,"rev":1,"lease":$LEASE}}`},
}

type walkedRPC struct {
	method protoreflect.MethodDescriptor
	routes []string
}

// everyRPC reads the services that Bulkhead declares, so that one added there is walked too.
func everyRPC(t *testing.T) (all []walkedRPC) {
	name := func(keyword, text string) string {
		return regexp.MustCompile(`(?m)^` + keyword + ` ([\w.]+)`).FindStringSubmatch(text)[1]
	}
	for _, file := range must(filepath.Glob(harness.FromRoot("proto/etcd/*_service.proto")))(t) {
		text := string(must(os.ReadFile(file))(t))
		fullName := protoreflect.FullName(name("package", text) + "." + name("service", text))
		methods := must(protoregistry.GlobalFiles.FindDescriptorByName(fullName))(t).(protoreflect.ServiceDescriptor).Methods()
		declared := strings.Split(text, "\n  rpc ")[1:]
		require.Len(t, declared, methods.Len(), "the RPCs of %s", fullName)
		for _, rpc := range declared {
			all = append(all, walkedRPC{
				methods.ByName(protoreflect.Name(rpc[:strings.Index(rpc, "(")])),
				regexp.MustCompile(`/v3/[\w/-]+`).FindAllString(rpc, -1),
			})
		}
	}
	return all
}

// A walker makes one call at a time, and describes how its first answer turned out.
type walker struct {
	t      *testing.T
	member *harness.Member
	bare
}

func verdict(code codes.Code, message string) string { return fmt.Sprintf("%v %s", code, message) }

func (w walker) overGRPC(ctx context.Context, method protoreflect.MethodDescriptor, body, token string) string {
	if token != "" {
		ctx = withToken(ctx, token)
	}
	request, response := dynamicpb.NewMessage(method.Input()), dynamicpb.NewMessage(method.Output())
	require.NoError(w.t, protojson.Unmarshal([]byte(body), request))
	path := fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name())
	description := &grpc.StreamDesc{ClientStreams: method.IsStreamingClient(), ServerStreams: method.IsStreamingServer()}
	stream := must(w.member.Conn().NewStream(ctx, description, path))(w.t)
	stream.SendMsg(request) // RecvMsg reports a failure.
	if err := stream.RecvMsg(response); err != nil {
		return verdict(status.Code(err), status.Convert(err).Message())
	}
	if reason := method.Output().Fields().ByName("cancel_reason"); reason != nil {
		return verdict(codes.OK, response.Get(reason).String())
	}
	return verdict(codes.OK, "")
}

func (w walker) jsonVerdict(line []byte) string {
	if len(line) == 0 {
		return verdict(codes.Unknown, io.EOF.Error()) // As over gRPC.
	}
	type failure struct {
		Code    codes.Code
		Message string
	}
	var answer struct {
		failure
		Error  json.RawMessage // An object in a stream.
		Result struct {
			CancelReason string `json:"cancel_reason"`
		}
	}
	require.NoError(w.t, json.Unmarshal(line, &answer), "%s", line)
	if answer.Code == codes.OK && answer.Error != nil {
		require.NoError(w.t, json.Unmarshal(answer.Error, &answer.failure))
	}
	return verdict(answer.Code, answer.Message+answer.Result.CancelReason)
}

func (w walker) overHTTP(ctx context.Context, route, body, token string) string {
	request := must(http.NewRequestWithContext(ctx, http.MethodPost, w.member.ClientURL+route, strings.NewReader(body)))(w.t)
	if token != "" {
		request.Header.Set("Authorization", token)
	}
	response := must(httpClient.Do(request))(w.t)
	defer response.Body.Close()
	line, _ := bufio.NewReader(response.Body).ReadBytes('\n')
	return fmt.Sprintf("%s (HTTP %d)", w.jsonVerdict(line), response.StatusCode)
}

func (w walker) overWebSocket(ctx context.Context, route, body, token string) string {
	header := http.Header{}
	if token != "" {
		header.Set("Sec-WebSocket-Protocol", "Bearer, "+token)
	}
	socket, _, err := (&websocket.Dialer{}).DialContext(ctx, strings.Replace(w.member.ClientURL, "http", "ws", 1)+route, header)
	require.NoError(w.t, err)
	defer socket.Close()
	socket.SetReadDeadline(time.Now().Add(harness.Patience))
	require.NoError(w.t, socket.WriteMessage(websocket.TextMessage, []byte(body)))
	_, line, err := socket.ReadMessage()
	require.NoError(w.t, err, "%s %s", route, body)
	return w.jsonVerdict(line)
}

// prepare undoes what an earlier call may have done to the things that requests are about.
func (w walker) prepare(root context.Context, name string, lease int64) {
	w.LeaseGrant(root, &pb.LeaseGrantRequest{ID: lease, TTL: longTTL}) // It may exist.
	must(w.Put(root, &pb.PutRequest{Key: []byte(name + "/queue/1"), Lease: lease}))(w.t)
}

// walk returns the verdict of each call.
func walk(ctx context.Context, t *testing.T, binary string) map[string]string {
	flags := []string{cheapHashes, "--unsafe-no-fsync=true", "--strict-reconfig-check=false"}
	m := harness.New(t, harness.Config{Size: 1, Binary: binary, Flags: flags}).Start().Members[0]
	w := walker{t, m, bareOn(m.Conn())}
	w.addUser(ctx, t, "bob")
	w.enableAuth(ctx, t)
	tokens := map[string]string{"forger": "AAAAAAAAAAAAAAAA.1", "alice": w.token(ctx, t, "alice"), "root": w.token(ctx, t, "root")}
	quoted := func(key string) string { return `"` + base64.StdEncoding.EncodeToString([]byte(key)) + `"` }

	verdicts := map[string]string{}
	visit := func(caller string, rpc walkedRPC, template, owner string, lease int64) {
		name := string(rpc.method.Name())
		body := strings.NewReplacer("$NAME", owner, "$KEY", quoted(owner+"/k"), "$QUEUE", quoted(owner+"/queue"),
			"$LEASE", fmt.Sprint(lease), "$PEER", m.PeerURL).Replace(template)
		try := func(way string, call func(ctx context.Context) string) {
			if strings.Contains(template, "$LEASE") || strings.Contains(template, "$QUEUE") {
				w.prepare(withToken(ctx, tokens["root"]), owner, lease)
			}
			limited, cancel := context.WithTimeout(ctx, harness.Patience)
			defer cancel()
			verdicts[fmt.Sprintf("%s: %s by %s: %s about %s", caller, name, way, template, owner)] = call(limited)
			if caller == "root" && name == "AuthDisable" {
				must(w.AuthEnable(ctx, &pb.AuthEnableRequest{}))(t)
				tokens["root"] = w.token(ctx, t, "root")
			}
		}
		try("gRPC", func(ctx context.Context) string { return w.overGRPC(ctx, rpc.method, body, tokens[caller]) })
		for _, route := range rpc.routes {
			try("POST "+route, func(ctx context.Context) string { return w.overHTTP(ctx, route, body, tokens[caller]) })
			try("WebSocket "+route, func(ctx context.Context) string {
				// Given a single request, etcd waits for the socket to close before it answers.
				if binary == harness.ReferenceBinary() && !rpc.method.IsStreamingClient() {
					return strings.Split(w.overHTTP(ctx, route, body, tokens[caller]), " (HTTP")[0]
				}
				return w.overWebSocket(ctx, route, body, tokens[caller])
			})
		}
	}
	for _, caller := range []string{"nobody", "forger", "alice", "root"} {
		for _, rpc := range everyRPC(t) {
			templates := walkRequests[string(rpc.method.Name())]
			if templates == nil || rpc.method.Parent().Name() == "Health" {
				templates = []string{`{}`}
			}
			for _, template := range templates {
				visit(caller, rpc, template, "alice", 1)
				if strings.Contains(template, "$") {
					visit(caller, rpc, template, "bob", 2)
				}
			}
		}
	}
	for _, path := range []string{"/health", "/health?serializable=true", "/livez", "/readyz", "/version"} {
		require.Equal(t, http.StatusOK, httpGet(t, m.ClientURL+path).status, path)
	}
	return verdicts
}

func TestAuthWalkOfEveryRPCAndRoute(t *testing.T) {
	ctx := begin(t)
	want, got := walk(ctx, t, harness.ReferenceBinary()), walk(ctx, t, harness.ServerBinary())
	t.Logf("%d calls", len(got))
	require.Len(t, got, len(want))
	open := []string{"Authenticate", "AuthStatus", "Check", "List"}
	for call, outcome := range got {
		words := strings.Fields(call)
		if words[1] == "Observe" && strings.Contains(want[call], io.EOF.Error()) { // etcd does not say why.
			if !subjectIsEtcd() {
				assert.Regexp(t, nobodyText+"|"+invalidTokenText+"|"+deniedText, outcome, call)
			}
			continue
		}
		assert.Equal(t, want[call], outcome, call)
		// Whatever etcd says, a stranger gets nothing else.
		isHealthWatch := words[1] == "Watch" && strings.Contains(call, ": {} ")
		if (words[0] == "nobody:" || words[0] == "forger:") && !slices.Contains(open, words[1]) && !isHealthWatch {
			assert.Regexp(t, nobodyText+"|"+invalidTokenText, outcome, call)
		}
	}
}
