#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "proto/bulkhead/log.pb.h"
#include "proto/etcd/raft_files.pb.h"

namespace bulkhead::etcd_files {

// A member as etcd describes it in JSON: in its database, its log and its v2 store.
struct Member {
  // Whatever the text leaves out keeps its default.
  static std::optional<Member> FromJson(std::string_view text);
  std::string ToJson() const;

  uint64_t id = 0;
  std::vector<std::string> peer_urls;
  bool is_learner = false;
  std::string name;
  std::vector<std::string> client_urls;
  bool is_promote = false;  // Only in the log.
};

// An id as it appears in keys and paths: hexadecimal, unpadded, and not 0.
std::optional<uint64_t> ParseMemberId(std::string_view text);

struct Members {
  static Members From(const logpb::Membership& membership);
  // Without names, which etcd's members learn at different times.
  logpb::Membership ToMembership() const;
  bool HasVoter() const;
  // The value of "confState".
  std::string ConfStateJson() const;
  etcdfilepb::ConfState ToConfState() const;
  // Does to the members what etcd does when it applies this ConfChange. Returns our entry for it,
  // or nothing if etcd refuses it. DATA_LOSS for one that etcd would not survive.
  absl::StatusOr<std::optional<logpb::MembershipChange>> Apply(std::string_view conf_change,
                                                               uint64_t learners_max);

  std::map<uint64_t, Member> current;
  std::set<uint64_t> removed;
  std::optional<logpb::EtcdMode> etcd_mode{};
};

}  // namespace bulkhead::etcd_files
