package differential

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"bulkhead/tests/interop/harness"
)

// LimitFlags put a server's limits where the requests expect them.
var LimitFlags = serverFlags[len(serverFlags)-2:]

// Spread sends the unary requests of a round to these members in turn, and returns how many of each kind ended how.
// It compares nothing: the caller looks at what the members then hold.
func Spread(t testing.TB, seed uint64, size int, members ...*harness.Member) Coverage {
	s := newSession(t, members[0].ClientURL, nil)
	var conns []*grpc.ClientConn
	for _, m := range members {
		conns = append(conns, harness.Dial(t, m.ClientURL, s.tokens.dialOptions()...))
	}
	coverage := Coverage{}
	steps := slices.DeleteFunc(generate(seed, size, harness.Address(t)), needsOneMember)
	for i, step := range steps {
		s.url, s.conn = members[i%len(members)].ClientURL, conns[i%len(members)]
		o := s.play(step)
		coverage[o.kind+": "+o.verdict()]++
	}
	return coverage
}

func needsOneMember(s step) bool {
	switch s := s.(type) {
	case as:
		return needsOneMember(s.step)
	case call:
		return strings.HasSuffix(s.method.service, "Cluster")
	case settleWatches, watchRequests, jsonWatch:
		return true
	}
	return false
}
