package differential

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"bulkhead/tests/interop/harness"
)

const stepTimeout = 20 * time.Second

// A step is one request, or a few that belong together. Steps do not depend on each other, so that any part
// of a sequence can be played. They are shared between sessions and must not be changed.
type step interface {
	play(ctx context.Context, s *session, o *outcome) error
}

// A request names revisions by their distance from the current or the compacted one, so that it keeps its
// meaning when earlier steps are left out. Such a distance is stored added to one of these marks.
const (
	head      int64 = 1 << 40
	compacted int64 = 1 << 41
	markReach int64 = 1 << 20
)

// session plays steps to one server, one at a time.
type session struct {
	ctx  context.Context
	url  string
	conn *grpc.ClientConn
	http *http.Client

	tokens tokens

	head, compacted int64
	streams         [watchSlots]*watchStream
}

func newSession(t testing.TB, url string, options []grpc.DialOption) *session {
	ctx, cancel := context.WithCancel(context.Background())
	s := &session{ctx: ctx, url: url, head: 1, http: &http.Client{Transport: &http.Transport{}}}
	s.tokens.byUser = map[string]string{}
	options = append(s.tokens.dialOptions(), options...)
	// A fixed window spares a ping for every answer.
	s.conn = harness.Dial(t, url, append([]grpc.DialOption{grpc.WithStaticStreamWindowSize(1 << 20)}, options...)...)
	t.Cleanup(s.http.CloseIdleConnections)
	t.Cleanup(cancel)
	return s
}

func (s *session) play(step step) (o outcome) {
	ctx, cancel := context.WithTimeout(s.ctx, stepTimeout)
	defer cancel()
	if err := step.play(ctx, s, &o); err != nil {
		o.setError(err)
	}
	return o
}

// resolve returns a copy of a request with real revisions, and records it as sent.
func resolve[M proto.Message](s *session, request M, o *outcome) M {
	request = proto.CloneOf(request)
	s.resolveFields(request.ProtoReflect())
	o.sent = append(o.sent, request)
	return request
}

func (s *session) resolveFields(m protoreflect.Message) {
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Kind() == protoreflect.Int64Kind:
			if n := value.Int(); n > head-markReach && n < head+markReach {
				m.Set(field, protoreflect.ValueOfInt64(n-head+s.head))
			} else if n > compacted-markReach && n < compacted+markReach {
				m.Set(field, protoreflect.ValueOfInt64(n-compacted+s.compacted))
			}
		case field.Message() != nil && field.IsList():
			for i := range value.List().Len() {
				s.resolveFields(value.List().Get(i).Message())
			}
		case field.Message() != nil:
			s.resolveFields(value.Message())
		}
		return true
	})
}

// record notes what an answer says about the store, and adds it to the outcome.
func (s *session) record(request, response proto.Message, o *outcome) {
	if r, ok := response.(withHeader); ok {
		s.head = max(s.head, r.GetHeader().GetRevision())
	}
	if r, ok := request.(*pb.CompactionRequest); ok {
		s.compacted = r.Revision
	}
	mask(request, response)
	o.answers = append(o.answers, response)
}

// method is an RPC and its HTTP routes.
type method struct {
	service, name string
	response      proto.Message // For its type.
	routes        []string
}

func (m *method) path() string               { return "/" + m.service + "/" + m.name }
func (m *method) newResponse() proto.Message { return m.response.ProtoReflect().New().Interface() }

// call is a unary request, over JSON if it has a style.
type call struct {
	method  *method
	request proto.Message
	style   *jsonStyle
}

func (c call) play(ctx context.Context, s *session, o *outcome) error {
	request, response := resolve(s, c.request, o), c.method.newResponse()
	o.kind = "gRPC " + c.method.name
	if c.style != nil {
		o.kind, o.detail = "JSON "+c.method.name, c.style.String()
	}
	if c.method == compactMethod {
		// What a lagging watcher gets after a compaction depends on timing.
		if err := s.settleAll(ctx, o); err != nil {
			return err
		}
	}
	if slices.Contains(revokingMethods, c.method) {
		if err := s.closeRevocableStreams(ctx, o); err != nil {
			return err
		}
	}
	var err error
	if c.style != nil {
		err = s.postUnary(ctx, c.style, request, response, o)
	} else {
		err = s.conn.Invoke(ctx, c.method.path(), request, response)
	}
	if err == nil {
		s.record(request, response, o)
	}
	return err
}

// briefLease grants a lease whose id or expiry later steps could not agree on, and revokes it at once.
type briefLease struct{ request *pb.LeaseGrantRequest }

func (b briefLease) play(ctx context.Context, s *session, o *outcome) error {
	o.kind, o.detail = "gRPC LeaseGrant", "(then revoked)"
	leases := pb.NewLeaseClient(s.conn)
	granted, err := leases.LeaseGrant(ctx, resolve(s, b.request, o))
	if err == nil {
		leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: granted.ID}) // It may have expired already.
		s.record(b.request, granted, o)
	}
	return err
}

// keepAlive renews leases on one stream, half-closes it and reads to its end.
type keepAlive struct {
	requests []*pb.LeaseKeepAliveRequest
	style    *jsonStyle
}

func (k keepAlive) play(ctx context.Context, s *session, o *outcome) error {
	for _, request := range k.requests {
		resolve(s, request, o)
	}
	if k.style != nil {
		o.kind, o.detail = "JSON LeaseKeepAlive", k.style.String()
		stream, err := s.postStream(ctx, k.style, o.sent, o)
		if err != nil {
			return err
		}
		defer stream.close()
		return receiveAll(func() (*pb.LeaseKeepAliveResponse, error) {
			response := &pb.LeaseKeepAliveResponse{}
			return response, stream.receive(response, o)
		}, func(r *pb.LeaseKeepAliveResponse) { s.record(nil, r, o) })
	}
	o.kind = "gRPC LeaseKeepAlive"
	stream, err := pb.NewLeaseClient(s.conn).LeaseKeepAlive(ctx)
	if err != nil {
		return err
	}
	for _, request := range k.requests {
		stream.Send(request) // Recv reports a failure.
	}
	stream.CloseSend()
	return receiveAll(stream.Recv, func(r *pb.LeaseKeepAliveResponse) { s.record(nil, r, o) })
}

type rangeStream struct{ request *pb.RangeRequest }

func (r rangeStream) play(ctx context.Context, s *session, o *outcome) error {
	o.kind = "gRPC RangeStream"
	stream, err := pb.NewKVClient(s.conn).RangeStream(ctx, resolve(s, r.request, o))
	if err != nil {
		return err
	}
	var chunks []*pb.RangeResponse
	err = receiveAll(stream.Recv, func(r *pb.RangeStreamResponse) { chunks = append(chunks, r.RangeResponse) })
	mergeChunks(chunks, o)
	return err
}

func receiveAll[M any](receive func() (M, error), use func(M)) error {
	for {
		message, err := receive()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		use(message)
	}
}
