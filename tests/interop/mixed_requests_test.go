package interop

// Requests on which the two programs would differ, or of which one would die.

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/types/known/emptypb"

	"bulkhead/tests/interop/harness"
)

func invokeWithBytes(ctx context.Context, m *harness.Member, method string, body ...[]byte) error {
	request := &emptypb.Empty{}
	request.ProtoReflect().SetUnknown(bytes.Join(body, nil))
	return m.Conn().Invoke(ctx, "/etcdserverpb."+method, request, &emptypb.Empty{})
}

func TestMixedOddRequestsHarmNeitherProgram(t *testing.T) {
	forEachPeerRelease(t, func(t *testing.T, etcd string) {
		ctx := begin(t)
		c := startEtcds(t, etcd, harness.Config{Size: 3, Flags: []string{"--strict-reconfig-check=false"}})
		theirs, ours := c.Members[0], c.Members[1]
		c.toBulkhead(ours)
		client, b := ours.Client(), bareOn(ours.Conn())

		require.NoError(t, invokeWithBytes(ctx, theirs, "KV/Put", []byte("\x0a\x01z"), bytes.Repeat([]byte{0x7b}, 700), bytes.Repeat([]byte{0x7c}, 700)))
		require.Len(t, get(t, client, "z").Kvs, 1)
		invokeWithBytes(ctx, theirs, "Auth/RoleAdd", []byte("\x0a\x01\xff")) // 3.7 refuses it.

		put(t, client, "q", "v")
		toTheEnd := clientv3.OpDelete("q", clientv3.WithFromKey())
		require.ErrorContains(t, errorOf(client.Txn(ctx).Then(toTheEnd, clientv3.OpPut("q", "", clientv3.WithIgnoreValue())).Commit()), "duplicate key")
		must(client.Txn(ctx).Then(clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpPut("q", "")}, []clientv3.Op{toTheEnd})).Commit())(t)
		require.ErrorContains(t, errorOf(pb.NewClusterClient(ours.Conn()).MemberAdd(ctx,
			&pb.MemberAddRequest{PeerURLs: []string{"http://[::1%lo]:1"}, IsLearner: true})), "URLs are invalid")
		alarms := pb.NewMaintenanceClient(ours.Conn())
		require.ErrorContains(t, errorOf(alarms.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: 7})), "migration finish")
		require.ErrorContains(t, errorOf(client.RoleAdd(ctx, strings.Repeat("r", 33_000))), "migration finish")
		b.addUser(ctx, t, "alice")
		must(b.UserChangePassword(ctx, &pb.AuthUserChangePasswordRequest{Name: "alice", HashedPassword: "YQ==\n"}))(t)
		for id := range uint64(300) {
			must(alarms.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE, MemberID: id + 1}))(t)
		}
		if strings.HasSuffix(etcd, "3.5") {
			require.ErrorContains(t, errorOf(alarms.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_CORRUPT})), "second type")
		}
		require.Equal(t, must(theirs.Client().AuthStatus(ctx))(t).AuthRevision, must(client.AuthStatus(ctx))(t).AuthRevision)
		c.Converge()
		c.requireAllRunning()
	})
}

func TestMixedMemberStopsRatherThanGuess(t *testing.T) {
	ctx := begin(t)
	c := startEtcds(t, harness.ReferenceBinary(), harness.Config{Size: 3})
	ours, b := c.Members[1], bareOn(c.Members[0].Conn())
	c.toBulkhead(ours)
	c.lead(c.Members[0])
	must(b.RoleAdd(ctx, &pb.AuthRoleAddRequest{Name: "r"}))(t)
	grant := func(key, end string, kind authpb.Permission_Type) {
		must(b.RoleGrantPermission(ctx, &pb.AuthRoleGrantPermissionRequest{Name: "r", Perm: &authpb.Permission{PermType: kind, Key: []byte(key), RangeEnd: []byte(end)}}))(t)
	}
	grant("k", "l", authpb.Permission_READWRITE)
	grant("k", "", authpb.Permission_READ)
	for i := range 11 {
		grant(fmt.Sprint("a", i), "", authpb.Permission_READ)
	}
	narrow := &authpb.Permission{PermType: authpb.Permission_READ, Key: []byte("k"), RangeEnd: []byte("l")}
	require.ErrorContains(t, errorOf(bareOn(ours.Conn()).RoleGrantPermission(ctx, &pb.AuthRoleGrantPermissionRequest{Name: "r", Perm: narrow})), "revoke that first")
	ours.ExpectExit()
	grant("k", "l", authpb.Permission_READ)
	require.Equal(t, 1, ours.Wait().ExitCode())
	require.Contains(t, ours.Log(), "only etcd knows its effect")
	ours.ExportTo(c.etcd)
	ours.Start()
	c.toBulkhead(ours)
	requireProto(t, &authpb.Role{KeyPermission: must(c.Members[0].Client().RoleGet(ctx, "r"))(t).Perm},
		&authpb.Role{KeyPermission: must(ours.Client().RoleGet(ctx, "r"))(t).Perm})
}

func TestMixedNoRequestToBulkheadStopsIt(t *testing.T) {
	forEachPeerRelease(t, func(t *testing.T, etcd string) {
		ctx := begin(t)
		c := startEtcds(t, etcd, harness.Config{Size: 1, Flags: []string{"--quota-backend-bytes=1000000"}})
		m := c.Members[0]
		c.toBulkhead(m)
		b := bareOn(m.Conn())
		// RoleGet hides this role's permissions.
		must(b.RoleAdd(ctx, &pb.AuthRoleAddRequest{Name: "root"}))(t)
		grant := func(key, end string, kind authpb.Permission_Type) {
			must(b.RoleGrantPermission(ctx, &pb.AuthRoleGrantPermissionRequest{Name: "root", Perm: &authpb.Permission{PermType: kind, Key: []byte(key), RangeEnd: []byte(end)}}))(t)
		}
		for i := range 12 {
			grant(fmt.Sprint("k", i), "", authpb.Permission_READWRITE)
		}
		grant("k1", "k2", authpb.Permission_READWRITE)
		grant("k1", "", authpb.Permission_READ)

		must(pb.NewMaintenanceClient(m.Conn()).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_CORRUPT, MemberID: 1}))(t)
		require.ErrorContains(t, errorOf(b.Put(ctx, &pb.PutRequest{Key: []byte("k"), Value: make([]byte, 1_100_000)})), "space exceeded")
		alarms := must(m.Client().AlarmList(ctx))(t).Alarms
		require.Equal(t, strings.HasSuffix(etcd, "3.5"), len(alarms) == 1)
	})
}
