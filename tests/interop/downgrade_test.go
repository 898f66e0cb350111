package interop

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"

	"bulkhead/tests/interop/harness"
)

func TestMaintenanceDowngrade(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	call := func(action pb.DowngradeRequest_DowngradeAction, version string) (*pb.DowngradeResponse, error) {
		request := &pb.DowngradeRequest{Action: action, Version: version}
		return pb.NewMaintenanceClient(c.Follower().Conn()).Downgrade(ctx, request)
	}
	waitForVersion := func(version string, info *pb.DowngradeInfo) {
		t.Helper()
		want := fmt.Sprintf(`{"etcdserver":"3.7.4","etcdcluster":%q,"storage":%[1]q}`, version)
		for _, m := range c.Members {
			for _, url := range []string{m.ClientURL, m.PeerURL} {
				harness.Eventually(t, "/version", func(context.Context) error {
					return expect(want, strings.TrimSpace(httpGet(t, url+"/version").body))
				})
			}
			require.Equal(t, version, m.Status().StorageVersion)
			requireProto(t, info, m.Status().DowngradeInfo)
		}
	}
	const validate, enable, cancel = pb.DowngradeRequest_VALIDATE, pb.DowngradeRequest_ENABLE, pb.DowngradeRequest_CANCEL
	const badFormat, badTarget = "etcdserver: wrong downgrade target version format", "etcdserver: invalid downgrade target version"
	waitForVersion("3.7.0", &pb.DowngradeInfo{})

	for _, action := range []pb.DowngradeRequest_DowngradeAction{validate, enable} {
		for _, version := range []string{"", "3", "v3.6", "3.x", "3.6.0.0", " 3.6", "3.6-rc"} {
			requireStatus(t, codes.InvalidArgument, badFormat, errorOf(call(action, version)))
		}
		for _, version := range []string{"3.5", "3.7", "3.8.0", "2.6"} {
			requireStatus(t, codes.InvalidArgument, badTarget, errorOf(call(action, version)))
		}
	}
	requireStatus(t, codes.Unknown, "etcdserver: unknown method", errorOf(call(7, "3.6")))
	for _, version := range []string{"3.6", "3.6.9", "3.6.0-rc.1"} {
		require.Equal(t, "3.7", must(call(validate, version))(t).Version)
	}
	require.Equal(t, "3.7", must(call(cancel, ""))(t).Version)
	waitForVersion("3.7.0", &pb.DowngradeInfo{})

	must(call(enable, "3.6"))(t)
	enabled := &pb.DowngradeInfo{Enabled: true, TargetVersion: "3.6.0"}
	waitForVersion("3.6.0", enabled)
	requireStatus(t, codes.InvalidArgument, badTarget, errorOf(call(enable, "3.6")))
	requireStatus(t, codes.FailedPrecondition, "etcdserver: cluster has a downgrade job in progress", errorOf(call(validate, "3.5")))
	restarted := c.Follower()
	restarted.Stop()
	restarted.Start()
	waitForVersion("3.6.0", enabled)

	must(call(cancel, ""))(t)
	waitForVersion("3.7.0", &pb.DowngradeInfo{})
}
