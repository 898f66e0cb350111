#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "shared/disk/paths.h"
#include "shared/etcd_files/members.h"
#include "shared/etcd_files/releases.h"
#include "tools/ctl/client/target.h"

namespace bulkhead::ctl {

// What a check found, or else why it fails.
using Verdict = absl::StatusOr<std::string>;

template <typename... Parts>
absl::Status Fails(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

// Judges whether Bulkhead, with a member's settings, can take that etcd member's place. Both
// `migration check` and a start on etcd's files ask it.
class Newcomer {
 public:
  // Gives a flag's value by its name, without dashes.
  using Settings = std::function<std::string(const std::string&)>;

  enum class Runs : uint8_t { kUnknown, kEtcd, kBulkheadInEtcdMode, kBulkhead };

  struct Peer {
    etcd_files::Member member;
    Runs runs = Runs::kUnknown;
    etcd_files::PeerVersions versions{};
    std::string problem{};  // Why it is not known what it runs.
  };

  // Asks every member's peer port at once, as this member would dial it. `minor` is of the
  // cluster's version, or 0 if only they know that.
  Newcomer(Settings settings, const std::vector<etcd_files::Member>& members, uint32_t minor,
           Duration timeout);

  const std::vector<Peer>& peers() const { return peers_; }
  // With the peer certificates.
  const Target& peer_target() const { return peer_target_; }
  uint32_t minor() const { return minor_; }
  // Whether the running members show that the cluster has no more use for etcd mode.
  bool is_late() const;
  disk::Path snap_dir() const;

  // These two pass over a peer that did not answer.
  Verdict CheckVersions() const;
  // It grants and revokes a lease through each etcd member, as `client`. UNAVAILABLE if one cannot
  // be asked, and no other differs.
  Verdict CheckFlags(const Target& client) const;
  // RESOURCE_EXHAUSTED if there is room for the database, but perhaps not for the rest.
  Verdict CheckSpace() const;

 private:
  absl::Status CompareFlags(const Peer& peer, const Target& client) const;

  const Settings settings_;
  Target peer_target_;
  std::vector<Peer> peers_;
  uint32_t minor_;
};

// For a message.
std::string NameOf(const etcd_files::Member& member);

}  // namespace bulkhead::ctl
