#pragma once

namespace bulkhead::ctl {

// An RPC, and what the client may do about its failure.
struct Method {
  // Unless --command-timeout is given, it has no time limit. These are etcdctl's choices.
  constexpr Method WithoutTimeout() const { return {path, is_repeatable, needs_leader, true}; }

  const char* path;
  bool is_repeatable;  // Doing it twice is the same as doing it once.
  bool needs_leader;
  bool has_no_timeout = false;
};

namespace rpc {

constexpr Method Write(const char* path) { return {path, false, true}; }
constexpr Method Read(const char* path) { return {path, true, true}; }
constexpr Method LocalRead(const char* path) { return {path, true, false}; }

inline constexpr Method kRange = Read("/etcdserverpb.KV/Range");
inline constexpr Method kRangeStream = Read("/etcdserverpb.KV/RangeStream");
inline constexpr Method kPut = Write("/etcdserverpb.KV/Put");
inline constexpr Method kDeleteRange = Write("/etcdserverpb.KV/DeleteRange");
inline constexpr Method kTxn = Write("/etcdserverpb.KV/Txn").WithoutTimeout();
inline constexpr Method kCompact = Write("/etcdserverpb.KV/Compact");
inline constexpr Method kWatch = Read("/etcdserverpb.Watch/Watch");

inline constexpr Method kLeaseGrant = Write("/etcdserverpb.Lease/LeaseGrant");
inline constexpr Method kLeaseRevoke = Write("/etcdserverpb.Lease/LeaseRevoke");
inline constexpr Method kLeaseKeepAlive =
    Read("/etcdserverpb.Lease/LeaseKeepAlive").WithoutTimeout();
inline constexpr Method kLeaseTimeToLive =
    Read("/etcdserverpb.Lease/LeaseTimeToLive").WithoutTimeout();
inline constexpr Method kLeaseLeases =
    LocalRead("/etcdserverpb.Lease/LeaseLeases").WithoutTimeout();

inline constexpr Method kMemberAdd = Write("/etcdserverpb.Cluster/MemberAdd");
inline constexpr Method kMemberRemove = Write("/etcdserverpb.Cluster/MemberRemove");
inline constexpr Method kMemberUpdate = Write("/etcdserverpb.Cluster/MemberUpdate");
inline constexpr Method kMemberPromote = Write("/etcdserverpb.Cluster/MemberPromote");
inline constexpr Method kMemberList = Read("/etcdserverpb.Cluster/MemberList");

inline constexpr Method kAlarmList = Read("/etcdserverpb.Maintenance/Alarm");
inline constexpr Method kAlarmDisarm = Write(kAlarmList.path);
inline constexpr Method kStatus = LocalRead("/etcdserverpb.Maintenance/Status");
inline constexpr Method kHashKv = LocalRead("/etcdserverpb.Maintenance/HashKV");
inline constexpr Method kSnapshot = {"/etcdserverpb.Maintenance/Snapshot", false, false, true};
inline constexpr Method kDefragment = {"/etcdserverpb.Maintenance/Defragment", false, false};
inline constexpr Method kMoveLeader = Write("/etcdserverpb.Maintenance/MoveLeader");
inline constexpr Method kDowngrade = Write("/etcdserverpb.Maintenance/Downgrade");

inline constexpr Method kDiskUsage =
    LocalRead("/operationspb.Operations/DiskUsage").WithoutTimeout();
inline constexpr Method kLoad = LocalRead("/operationspb.Operations/Load");
inline constexpr Method kPosition = Read("/operationspb.Operations/Position");
inline constexpr Method kReadLog = Read("/operationspb.Operations/ReadLog");
inline constexpr Method kReadStore = Read("/operationspb.Operations/ReadStore").WithoutTimeout();
inline constexpr Method kFinishMigration = Write("/operationspb.Operations/FinishMigration");

inline constexpr Method kAuthenticate = Read("/etcdserverpb.Auth/Authenticate");
inline constexpr Method kAuthEnable = Write("/etcdserverpb.Auth/AuthEnable");
inline constexpr Method kAuthDisable = Write("/etcdserverpb.Auth/AuthDisable");
inline constexpr Method kAuthStatus = Read("/etcdserverpb.Auth/AuthStatus");
inline constexpr Method kUserAdd = Write("/etcdserverpb.Auth/UserAdd").WithoutTimeout();
inline constexpr Method kUserDelete = Write("/etcdserverpb.Auth/UserDelete").WithoutTimeout();
inline constexpr Method kUserGet = Read("/etcdserverpb.Auth/UserGet").WithoutTimeout();
inline constexpr Method kUserList = Read("/etcdserverpb.Auth/UserList").WithoutTimeout();
inline constexpr Method kUserChangePassword =
    Write("/etcdserverpb.Auth/UserChangePassword").WithoutTimeout();
inline constexpr Method kUserGrantRole = Write("/etcdserverpb.Auth/UserGrantRole").WithoutTimeout();
inline constexpr Method kUserRevokeRole =
    Write("/etcdserverpb.Auth/UserRevokeRole").WithoutTimeout();
inline constexpr Method kRoleAdd = Write("/etcdserverpb.Auth/RoleAdd").WithoutTimeout();
inline constexpr Method kRoleDelete = Write("/etcdserverpb.Auth/RoleDelete").WithoutTimeout();
inline constexpr Method kRoleGet = Read("/etcdserverpb.Auth/RoleGet").WithoutTimeout();
inline constexpr Method kRoleList = Read("/etcdserverpb.Auth/RoleList").WithoutTimeout();
inline constexpr Method kRoleGrantPermission =
    Write("/etcdserverpb.Auth/RoleGrantPermission").WithoutTimeout();
inline constexpr Method kRoleRevokePermission =
    Write("/etcdserverpb.Auth/RoleRevokePermission").WithoutTimeout();

}  // namespace rpc
}  // namespace bulkhead::ctl
