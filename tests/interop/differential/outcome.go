package differential

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
)

// outcome is one step as it was sent to a server, and what came of it.
type outcome struct {
	kind   string // Such as "gRPC Put".
	detail string // Whatever else a reader needs to repeat the step.
	sent   []proto.Message

	answers    []proto.Message // Masked.
	code       codes.Code
	message    string
	httpStatus int
	remarks    []string // Anything irregular that the answers do not show.
	broken     bool     // The server stopped answering, so the transcript ends here.
}

func (o *outcome) setError(err error) {
	s := status.Convert(err)
	o.code, o.message = s.Code(), s.Message()
	// A lone member has no reason to give these.
	o.broken = o.code == codes.Unavailable || o.code == codes.DeadlineExceeded || o.code == codes.Canceled
}

func (o *outcome) remark(format string, args ...any) {
	o.remarks = append(o.remarks, fmt.Sprintf(format, args...))
}

func (o outcome) equal(other outcome) bool {
	return o.code == other.code && o.message == other.message && o.httpStatus == other.httpStatus &&
		slices.Equal(o.remarks, other.remarks) && slices.EqualFunc(o.answers, other.answers, proto.Equal)
}

var numbers = regexp.MustCompile(`\d+`)

// verdict is a summary with few possible values.
func (o outcome) verdict() string {
	if o.code == codes.OK {
		return "OK"
	}
	return o.code.String() + " " + numbers.ReplaceAllString(o.message, "N")
}

func (o outcome) request() string {
	return strings.Join(strings.Fields(o.kind+" "+o.detail), " ") + " " + format(o.sent)
}

func (o outcome) String() string {
	text := format(o.answers)
	if o.code != codes.OK {
		text += fmt.Sprintf(" error %v %q", o.code, o.message)
	}
	if o.httpStatus != 0 {
		text += fmt.Sprintf(" (HTTP %d)", o.httpStatus)
	}
	for _, remark := range o.remarks {
		text += " (" + remark + ")"
	}
	return text
}

var padding = regexp.MustCompile(`x{20,}`)

func format(messages []proto.Message) string {
	var parts []string
	for _, m := range messages {
		parts = append(parts, "{"+prototext.MarshalOptions{}.Format(m)+"}")
	}
	return padding.ReplaceAllStringFunc(strings.Join(parts, " "), func(run string) string {
		return fmt.Sprintf("<%d times x>", len(run))
	})
}
