package wide

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// jsonPaths has the path under /v3/ of each method. Only RangeStream has none.
var jsonPaths = map[string]string{
	"Range": "kv/range", "Put": "kv/put", "DeleteRange": "kv/deleterange", "Txn": "kv/txn", "Compact": "kv/compaction",
	"Watch": "watch", "LeaseGrant": "lease/grant", "LeaseRevoke": "lease/revoke", "LeaseKeepAlive": "lease/keepalive",
	"LeaseTimeToLive": "lease/timetolive", "LeaseLeases": "lease/leases",
	"MemberAdd": "cluster/member/add", "MemberRemove": "cluster/member/remove", "MemberUpdate": "cluster/member/update",
	"MemberList": "cluster/member/list", "MemberPromote": "cluster/member/promote",
	"Alarm": "maintenance/alarm", "Status": "maintenance/status", "Defragment": "maintenance/defragment",
	"Hash": "maintenance/hash", "HashKV": "maintenance/hashkv", "Snapshot": "maintenance/snapshot",
	"MoveLeader": "maintenance/transfer-leadership", "Downgrade": "maintenance/downgrade",
	"AuthEnable": "auth/enable", "AuthDisable": "auth/disable", "AuthStatus": "auth/status", "Authenticate": "auth/authenticate",
	"UserAdd": "auth/user/add", "UserGet": "auth/user/get", "UserList": "auth/user/list", "UserDelete": "auth/user/delete",
	"UserChangePassword": "auth/user/changepw", "UserGrantRole": "auth/user/grant", "UserRevokeRole": "auth/user/revoke",
	"RoleAdd": "auth/role/add", "RoleGet": "auth/role/get", "RoleList": "auth/role/list", "RoleDelete": "auth/role/delete",
	"RoleGrantPermission": "auth/role/grant", "RoleRevokePermission": "auth/role/revoke",
	"Lock": "lock/lock", "Unlock": "lock/unlock",
	"Campaign": "election/campaign", "Proclaim": "election/proclaim", "Leader": "election/leader",
	"Observe": "election/observe", "Resign": "election/resign",
}

// A jsonConn makes a client's gRPC calls as JSON over HTTP/1.1, so that one script serves both protocols.
type jsonConn struct {
	owner     *client
	transport *http.Transport
}

// send returns the body of a successful answer.
func (j *jsonConn) send(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	request := must(http.NewRequestWithContext(ctx, method, j.owner.url+path, bytes.NewReader(body)))
	if md, _ := metadata.FromOutgoingContext(ctx); len(md[rpctypes.TokenFieldNameGRPC]) > 0 {
		request.Header.Set("Authorization", md[rpctypes.TokenFieldNameGRPC][0])
	}
	response, err := j.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s: %s", path, response.Status, readAndClose(response.Body))
	}
	return response.Body, nil
}

func readAndClose(body io.ReadCloser) []byte {
	defer body.Close()
	return must(io.ReadAll(body))
}

func (j *jsonConn) post(ctx context.Context, method string, request any) (io.ReadCloser, error) {
	var body []byte
	j.owner.offTheClock(func() { body = must(protojson.Marshal(request.(proto.Message))) })
	return j.send(ctx, http.MethodPost, "/v3/"+jsonPaths[path.Base(method)], body)
}

func (j *jsonConn) Invoke(ctx context.Context, method string, request, response any, _ ...grpc.CallOption) error {
	body, err := j.post(ctx, method, request)
	if err != nil {
		return err
	}
	text := readAndClose(body)
	j.owner.offTheClock(func() { err = protojson.Unmarshal(text, response.(proto.Message)) })
	return err
}

func (j *jsonConn) NewStream(ctx context.Context, _ *grpc.StreamDesc, method string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return &jsonStream{conn: j, ctx: ctx, method: method}, nil
}

// A jsonStream posts each message as a request of its own, as HTTP/1.1 clients do. Its context closes it.
type jsonStream struct {
	grpc.ClientStream // Nil. The generated stubs call only the methods below.
	conn              *jsonConn
	ctx               context.Context
	method            string
	body              io.ReadCloser
	lines             *bufio.Reader
}

// SendMsg first waits for the end of any earlier answer, so that the connection can be used again.
func (s *jsonStream) SendMsg(request any) (err error) {
	if s.body != nil {
		readAndClose(s.body)
	}
	s.body, err = s.conn.post(s.ctx, s.method, request)
	s.lines = bufio.NewReader(s.body)
	return err
}

func (s *jsonStream) CloseSend() error { return nil }

func (s *jsonStream) RecvMsg(response any) error {
	line, err := s.lines.ReadBytes('\n')
	if len(line) == 0 {
		return err
	}
	var envelope struct{ Result json.RawMessage }
	s.conn.owner.offTheClock(func() {
		if err = json.Unmarshal(line, &envelope); err != nil || envelope.Result == nil {
			err = fmt.Errorf("%s answered %.200s", s.method, line)
			return
		}
		err = protojson.Unmarshal(envelope.Result, response.(proto.Message))
	})
	return err
}
