#pragma once

#include "shared/api/errors.h"

// etcd's errors about users, roles and tokens. See errors.h.
namespace bulkhead::errors {

inline constexpr Error kNoRootUser{Code::kFailedPrecondition,
                                   "etcdserver: root user does not exist"};
inline constexpr Error kNoRootRole{Code::kFailedPrecondition,
                                   "etcdserver: root user does not have root role"};
inline constexpr Error kUserExists{Code::kFailedPrecondition,
                                   "etcdserver: user name already exists"};
inline constexpr Error kUserEmpty{Code::kInvalidArgument, "etcdserver: user name is empty"};
inline constexpr Error kUserNotFound{Code::kFailedPrecondition, "etcdserver: user name not found"};
inline constexpr Error kRoleExists{Code::kFailedPrecondition,
                                   "etcdserver: role name already exists"};
inline constexpr Error kRoleNotFound{Code::kFailedPrecondition, "etcdserver: role name not found"};
inline constexpr Error kRoleEmpty{Code::kInvalidArgument, "etcdserver: role name is empty"};
inline constexpr Error kAuthFailed{
    Code::kInvalidArgument, "etcdserver: authentication failed, invalid user ID or password"};
inline constexpr Error kNoPasswordUser{
    Code::kUnknown, "auth: authentication failed, password was given for no password user"};
inline constexpr Error kPermissionNotGiven{Code::kInvalidArgument,
                                           "etcdserver: permission not given"};
inline constexpr Error kPermissionDenied{Code::kPermissionDenied, "etcdserver: permission denied"};
inline constexpr Error kRoleNotGranted{Code::kFailedPrecondition,
                                       "etcdserver: role is not granted to the user"};
inline constexpr Error kPermissionNotGranted{Code::kFailedPrecondition,
                                             "etcdserver: permission is not granted to the role"};
inline constexpr Error kInvalidAuthToken{Code::kUnauthenticated, "etcdserver: invalid auth token"};
inline constexpr Error kInvalidAuthManagement{Code::kInvalidArgument,
                                              "etcdserver: invalid auth management"};
inline constexpr Error kAuthOldRevision{Code::kInvalidArgument,
                                        "etcdserver: revision of auth store is old"};

}  // namespace bulkhead::errors
