#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "proto/bulkhead/log.pb.h"

namespace bulkhead::etcd_files {

// Whether Bulkhead can be a member beside some patch release of etcd 3.`minor`.
bool CanShareCluster(uint32_t minor);

// etcd's peer port refuses a GET of this path with this status, and no Bulkhead's does.
inline constexpr std::string_view kRaftMessagePath = "/raft";
inline constexpr int kEtcdsAnswerToRaftGet = 405;

// The body of a peer port's /version.
struct PeerVersions {
  // Whatever the text leaves out stays empty.
  static PeerVersions Parse(std::string_view text);
  // What Bulkhead answers in etcd mode. Its own version would make etcd raise the cluster's.
  static std::string JsonOf(const logpb::EtcdMode& mode);

  std::string server;
  uint32_t minor = 0;  // Of the cluster's version.
  std::optional<logpb::EtcdMode> mode{};
};

// Whether a member that runs this etcd applies entries as we do in a cluster at version 3.`minor`.
// The error says what to upgrade to.
absl::Status CheckPeerRelease(std::string_view version, uint32_t minor);

// The other two are what the members' flags say.
logpb::EtcdMode ModeOf(uint32_t minor, int64_t lease_ttl_min, uint64_t learners_max);

}  // namespace bulkhead::etcd_files
