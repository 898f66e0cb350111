#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>

#include "daemons/applier/auth/access.h"
#include "daemons/applier/auth/auth_store.h"
#include "proto/etcd/log_entry.pb.h"

// The log entries of the Auth service.
namespace bulkhead::applier {

// `kind` is a field number of InternalRaftRequest.
bool IsAuthEntry(uint64_t kind);

// `access` has identified the caller, and is null while auth is off. Appends the response, less its
// header.
absl::Status ApplyAuthEntry(const etcdserverpb::InternalRaftRequest& entry,
                            const EntrySource& source, const Access* access, AuthStore& auth,
                            std::string& response);

// The same for the requests that only read: those that get or list users or roles. For any other
// it only checks the caller.
absl::Status AnswerAuthRead(const etcdserverpb::InternalRaftRequest& entry, const Access* access,
                            const AuthStore& auth, std::string& response);

void AppendAuthStatus(const AuthStore& auth, std::string& response);

}  // namespace bulkhead::applier
