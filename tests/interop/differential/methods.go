package differential

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/protobuf/proto"
)

const (
	kvService          = "etcdserverpb.KV"
	leaseService       = "etcdserverpb.Lease"
	clusterService     = "etcdserverpb.Cluster"
	maintenanceService = "etcdserverpb.Maintenance"
	lockService        = "v3lockpb.Lock"
	electionService    = "v3electionpb.Election"
)

func newMethod(service, name string, response proto.Message, routes ...string) *method {
	return &method{service: service, name: name, response: response, routes: routes}
}

var (
	rangeMethod   = newMethod(kvService, "Range", &pb.RangeResponse{}, "kv/range")
	putMethod     = newMethod(kvService, "Put", &pb.PutResponse{}, "kv/put")
	deleteMethod  = newMethod(kvService, "DeleteRange", &pb.DeleteRangeResponse{}, "kv/deleterange")
	txnMethod     = newMethod(kvService, "Txn", &pb.TxnResponse{}, "kv/txn")
	compactMethod = newMethod(kvService, "Compact", &pb.CompactionResponse{}, "kv/compaction")

	grantMethod      = newMethod(leaseService, "LeaseGrant", &pb.LeaseGrantResponse{}, "lease/grant")
	revokeMethod     = newMethod(leaseService, "LeaseRevoke", &pb.LeaseRevokeResponse{}, "lease/revoke", "kv/lease/revoke")
	timeToLiveMethod = newMethod(leaseService, "LeaseTimeToLive", &pb.LeaseTimeToLiveResponse{}, "lease/timetolive", "kv/lease/timetolive")
	leasesMethod     = newMethod(leaseService, "LeaseLeases", &pb.LeaseLeasesResponse{}, "lease/leases", "kv/lease/leases")

	memberAddMethod     = newMethod(clusterService, "MemberAdd", &pb.MemberAddResponse{}, "cluster/member/add")
	memberRemoveMethod  = newMethod(clusterService, "MemberRemove", &pb.MemberRemoveResponse{}, "cluster/member/remove")
	memberUpdateMethod  = newMethod(clusterService, "MemberUpdate", &pb.MemberUpdateResponse{}, "cluster/member/update")
	memberListMethod    = newMethod(clusterService, "MemberList", &pb.MemberListResponse{}, "cluster/member/list")
	memberPromoteMethod = newMethod(clusterService, "MemberPromote", &pb.MemberPromoteResponse{}, "cluster/member/promote")

	alarmMethod      = newMethod(maintenanceService, "Alarm", &pb.AlarmResponse{}, "maintenance/alarm")
	statusMethod     = newMethod(maintenanceService, "Status", &pb.StatusResponse{}, "maintenance/status")
	defragmentMethod = newMethod(maintenanceService, "Defragment", &pb.DefragmentResponse{}, "maintenance/defragment")
	hashMethod       = newMethod(maintenanceService, "Hash", &pb.HashResponse{}, "maintenance/hash")
	hashKVMethod     = newMethod(maintenanceService, "HashKV", &pb.HashKVResponse{}, "maintenance/hashkv")
	moveLeaderMethod = newMethod(maintenanceService, "MoveLeader", &pb.MoveLeaderResponse{}, "maintenance/transfer-leadership")

	lockMethod   = newMethod(lockService, "Lock", &v3lockpb.LockResponse{}, "lock/lock")
	unlockMethod = newMethod(lockService, "Unlock", &v3lockpb.UnlockResponse{}, "lock/unlock")

	campaignMethod = newMethod(electionService, "Campaign", &v3electionpb.CampaignResponse{}, "election/campaign")
	proclaimMethod = newMethod(electionService, "Proclaim", &v3electionpb.ProclaimResponse{}, "election/proclaim")
	leaderMethod   = newMethod(electionService, "Leader", &v3electionpb.LeaderResponse{}, "election/leader")
	resignMethod   = newMethod(electionService, "Resign", &v3electionpb.ResignResponse{}, "election/resign")
)
