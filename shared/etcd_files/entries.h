#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <string_view>

#include "proto/etcd/raft_files.pb.h"
#include "shared/etcd_files/members.h"

// Log entries in etcd mode. Each has a form for our logs and a form for etcd's, and either can be
// made from the other. docs/formats.md describes them.
namespace bulkhead::etcd_files {

struct OurEntry {
  bool is_membership = false;
  std::string payload;
};

// `members` are those before the entry, and must be in etcd mode. A change is applied to them.
absl::StatusOr<OurEntry> FromEtcd(const etcdfilepb::Entry& entry, Members& members);
// Sets the entry's type and data. Returns false for one that etcd would not survive.
bool ToEtcd(bool is_membership, std::string_view payload, etcdfilepb::Entry& entry);
// Whether ToEtcd can convert an ordinary entry.
bool HasEtcdForm(std::string_view payload);

// Nothing unless the entry is a request to the v2 store.
std::optional<etcdfilepb::V2Request> ParseV2(const etcdfilepb::Entry& entry);
// Of those we keep only a member's name and client URLs. The others become empty.
std::string TranslateV2(const etcdfilepb::V2Request& request);

}  // namespace bulkhead::etcd_files
