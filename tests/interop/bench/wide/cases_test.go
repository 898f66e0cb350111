package wide

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// allRPCs lists the methods in etcd's service descriptors.
func allRPCs() (rpcs []string) {
	for _, message := range []protoreflect.ProtoMessage{&pb.PutRequest{}, &v3lockpb.LockRequest{}, &v3electionpb.LeaderRequest{}} {
		services := message.ProtoReflect().Descriptor().ParentFile().Services()
		for i := range services.Len() {
			service := services.Get(i)
			for j := range service.Methods().Len() {
				rpcs = append(rpcs, string(service.Name())+"/"+string(service.Methods().Get(j).Name()))
			}
		}
	}
	return rpcs
}

func measuredRPCs(json bool) (rpcs []string) {
	for _, g := range groups {
		for _, c := range g.cases {
			if g.route.json == json {
				rpcs = append(rpcs, strings.Fields(c.rpcs)...)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(rpcs)))
}

func TestEveryRPCHasACase(t *testing.T) {
	require.ElementsMatch(t, allRPCs(), measuredRPCs(false))
	require.ElementsMatch(t, allRPCs(), append(measuredRPCs(true), "KV/RangeStream"), "over JSON, which has no RangeStream")
}

func TestNamesAreUnique(t *testing.T) {
	require.ElementsMatch(t, Names(), slices.Compact(slices.Sorted(slices.Values(Names()))))
}

func TestSelectKeepsOnlyTheGroupsThatItNeeds(t *testing.T) {
	selected := Select("put-1?,auth-login*")
	require.Len(t, selected, 2)
	require.Equal(t, []string{"put-16"}, namesOf(selected[0].cases))
	require.Equal(t, []string{"auth-login", "auth-login-4"}, namesOf(selected[1].cases))
	require.Empty(t, Select("["))
}

func TestTheSeedFixesTheInputs(t *testing.T) {
	c := Case{name: "c", clients: sixtyFour, value: kilobyte, total: 100}
	draw := func(seed uint64) []any {
		in := newInputs(c, seed, 1)
		require.True(t, sixtyFour.low <= in.clients && in.clients <= sixtyFour.high)
		require.True(t, kilobyte.low <= in.valueBytes && in.valueBytes <= kilobyte.high)
		return []any{in.clients, in.key(1), in.value(1), in.visit(10)}
	}
	require.Equal(t, draw(1), draw(1))
	require.NotEqual(t, draw(1), draw(2))
}
