#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>

#include "proto/bulkhead/offline.pb.h"
#include "proto/etcd/raft_files.pb.h"
#include "shared/etcd_files/members.h"

namespace bulkhead::applier {

// Turns etcd's log entries into ours, keeping their indexes and terms. Each member does this alone,
// starting wherever its database ends. So a result may depend only on the entry, and on the members
// and the cluster version before it. An entry that would change none of our state becomes an empty
// entry, unless the members are in etcd mode.
class Translator {
 public:
  // The flags that etcd consults when it applies an entry. Every member must have the same.
  struct Rules {
    int64_t lease_ttl_min = 0;
    uint64_t learners_max = 1;
  };

  Translator(const Rules& rules, etcd_files::Members members, uint32_t cluster_minor)
      : rules_(rules), members_(std::move(members)), cluster_minor_(cluster_minor) {}

  // The minor version to which the entry sets the cluster.
  static std::optional<uint32_t> MinorSetBy(const etcdfilepb::Entry& entry);
  // Whether a member that has yet to apply the entry could not be sure of doing with it what etcd
  // did: it changes the cluster's version, or patch releases of that version treat it differently.
  static bool IsAmbiguous(const etcdfilepb::Entry& entry, uint32_t cluster_minor);
  static bool WritesV2Key(const etcdfilepb::Entry& entry);

  // As of the last entry translated.
  const etcd_files::Members& members() const { return members_; }

  absl::StatusOr<offlinepb::LogRecord::Entry> Translate(const etcdfilepb::Entry& entry);

 private:
  absl::StatusOr<std::string> TranslateRequest(const etcdfilepb::Entry& entry);
  absl::StatusOr<std::string> TranslateChange(const etcdfilepb::Entry& entry);

  const Rules rules_;
  etcd_files::Members members_;
  uint32_t cluster_minor_;
};

}  // namespace bulkhead::applier
