#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>

#include "proto/bulkhead/offline.pb.h"
#include "proto/etcd/raft_files.pb.h"
#include "shared/etcd_files/members.h"

namespace bulkhead::etcd_files {

// Turns etcd's log entries into ours, keeping their indexes and terms. Members do this apart, each
// from wherever its database ends, so a result depends only on the entry and on who the members
// were before it. An entry that would change nothing of ours becomes an empty one.
class Translator {
 public:
  // The flags that etcd consults when it applies an entry. Every member must have the same.
  struct Rules {
    int64_t lease_ttl_min = 0;
    uint64_t learners_max = 1;
  };

  Translator(const Rules& rules, Members members) : rules_(rules), members_(std::move(members)) {}

  // As of the last entry translated.
  const Members& members() const { return members_; }

  absl::StatusOr<offlinepb::LogRecord::Entry> Translate(const etcdfilepb::Entry& entry);

 private:
  absl::StatusOr<std::string> TranslateRequest(const etcdfilepb::Entry& entry) const;
  absl::StatusOr<std::string> TranslateChange(const etcdfilepb::Entry& entry);
  // etcd judges a change when it applies it, and ignores one that it refuses.
  bool Allows(logpb::MembershipChange::Kind kind, const Member& member) const;

  const Rules rules_;
  Members members_;
};

}  // namespace bulkhead::etcd_files
