package differential

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"regexp"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// jsonStyle is one of the many ways to write the same request.
type jsonStyle struct {
	route        string
	camelCase    bool
	enumNumbers  bool
	defaults     bool // Fields at their default are written out, absent messages as null.
	bareNumbers  bool // 64-bit integers are not quoted.
	unknownField bool
}

func (j *jsonStyle) String() string { return fmt.Sprintf("%+v", *j) }

// No base64 that the generator produces is made of digits alone.
var quotedNumber = regexp.MustCompile(`:\s*"(-?\d+)"`)

func (j *jsonStyle) encode(request proto.Message) []byte {
	options := protojson.MarshalOptions{UseProtoNames: !j.camelCase, UseEnumNumbers: j.enumNumbers, EmitUnpopulated: j.defaults}
	body, err := options.Marshal(request)
	if err != nil {
		panic(err)
	}
	if j.bareNumbers {
		body = quotedNumber.ReplaceAll(body, []byte(":$1"))
	}
	if j.unknownField && len(body) > len("{}") {
		body = append([]byte(`{"retry":{"a":[1,null]},`), body[1:]...)
	}
	return body
}

func (s *session) send(ctx context.Context, verb, route string, body []byte, o *outcome) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, verb, s.url+route, bytes.NewReader(body))
	if err != nil {
		panic(err)
	}
	s.tokens.authorize(request)
	reply, err := s.http.Do(request)
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	o.httpStatus = reply.StatusCode
	if kind := reply.Header.Get("Content-Type"); kind != "application/json" {
		o.remark("Content-Type: %s", kind)
	}
	return reply, nil
}

func (s *session) postUnary(ctx context.Context, style *jsonStyle, request, response proto.Message, o *outcome) error {
	return s.exchange(ctx, http.MethodPost, style.route, style.encode(request), response, o)
}

func (s *session) exchange(ctx context.Context, verb, route string, body []byte, response proto.Message, o *outcome) error {
	reply, err := s.send(ctx, verb, route, body, o)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if body, err = io.ReadAll(reply.Body); err != nil {
		return status.Error(codes.Unavailable, err.Error())
	}
	if reply.StatusCode != http.StatusOK {
		return decodeError(body, o)
	}
	decode(body, response, o)
	return nil
}

// decode parses an answer, which must be written the one way that the gateway documents. Comparing the
// messages then compares the JSON, up to spacing and the order of fields.
func decode(body []byte, response proto.Message, o *outcome) {
	var got, want any
	if protojson.Unmarshal(body, response) == nil && json.Unmarshal(body, &got) == nil {
		canonical, _ := protojson.MarshalOptions{UseProtoNames: true}.Marshal(response)
		if json.Unmarshal(canonical, &want) == nil && reflect.DeepEqual(got, want) {
			return
		}
	}
	o.remark("not the canonical JSON: %s", body)
}

func decodeError(body []byte, o *outcome) error {
	var fields map[string]any
	json.Unmarshal(body, &fields)
	code, _ := fields["code"].(float64)
	message, _ := fields["message"].(string)
	for _, known := range append([]string{"code", "message"}, extraErrorFields...) {
		delete(fields, known)
	}
	if code == 0 || len(fields) > 0 {
		o.remark("not an error body: %s", body)
		return status.Error(codes.Unknown, message)
	}
	return status.Error(codes.Code(code), message)
}

// jsonStream reads a response of one JSON object a line.
type jsonStream struct {
	body  io.ReadCloser
	lines *bufio.Reader
}

func (s *session) postStream(ctx context.Context, style *jsonStyle, requests []proto.Message, o *outcome) (*jsonStream, error) {
	var body []byte
	for _, request := range requests {
		body = append(body, style.encode(request)...)
	}
	reply, err := s.send(ctx, http.MethodPost, style.route, body, o)
	if err != nil {
		return nil, err
	}
	return &jsonStream{body: reply.Body, lines: bufio.NewReader(reply.Body)}, nil
}

func (j *jsonStream) close() { j.body.Close() }

func (j *jsonStream) receive(response proto.Message, o *outcome) error {
	line, err := j.lines.ReadBytes('\n')
	if errors.Is(err, io.EOF) && len(line) == 0 {
		return io.EOF
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return status.Error(codes.Unavailable, err.Error())
	}
	var frame map[string]json.RawMessage
	if json.Unmarshal(line, &frame) != nil || len(frame) != 1 || err != nil {
		o.remark("not a line of a stream: %s", line)
	}
	if frame["result"] == nil {
		return decodeError(frame["error"], o)
	}
	decode(frame["result"], response, o)
	return nil
}

// rawHTTP is a request that no encoder would write. It must not change the store's revision unseen.
type rawHTTP struct {
	verb, route, body string
	request           proto.Message // What the body means if it is accepted.
	method            *method
}

func (r rawHTTP) play(ctx context.Context, s *session, o *outcome) error {
	o.kind, o.detail = "HTTP", r.verb+" "+r.route+" "+r.body
	response := r.method.newResponse()
	err := s.exchange(ctx, r.verb, r.route, []byte(r.body), response, o)
	if err == nil {
		s.record(r.request, response, o)
	}
	if st := status.Convert(err); st.Code() == codes.InvalidArgument && st.Message() != "" && !serverError.MatchString(st.Message()) {
		return status.Error(st.Code(), malformedJSON)
	}
	return err
}

var serverError = regexp.MustCompile(`^etcdserver: `)
