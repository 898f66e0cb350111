#include "daemons/applier/etcd/snap_file.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include <nlohmann/json.hpp>

#include "shared/api/parse.h"
#include "shared/api/versions.h"
#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/disk/input_file.h"
#include "shared/etcd_files/checksums.h"

namespace bulkhead::applier {
namespace {

using etcd_files::ExtendCrc32c;
using etcd_files::Member;
using etcd_files::ParseMemberId;
using nlohmann::json;

constexpr uint64_t kFileBytesMax = 1 << 30;

// Null if there is no such field.
const json& Field(const json& object, const char* name) {
  static const json kNull;
  const auto found = object.find(name);
  return found == object.end() ? kNull : *found;
}

const json& Children(const json& node) { return Field(node, "Children"); }

// Makes the directories on the way too. A directory has an object for its children, and a key null.
json& Node(json& root, const std::string& path) {
  json* node = &root;
  for (const absl::string_view name : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    node = &(*node)["Children"][std::string(name)];
    if (node->is_null())
      *node = {{"Path", path.substr(0, name.data() + name.size() - path.data())},
               {"Children", json::object()}};
  }
  return *node;
}

void SetKey(json& root, const std::string& path, const std::string& value) {
  Node(root, path).update({{"Value", value}, {"Children", nullptr}});
}

}  // namespace

etcdfilepb::RaftSnapshot DescribeSnapshot(uint64_t index, uint64_t term,
                                          const etcd_files::Members& members) {
  json root = {{"Path", "/"}};
  for (const char* directory : {"/0/members", "/0/removed_members", "/1"}) Node(root, directory);
  for (const auto& [id, member] : members.current) {
    const std::string path = "/0/members/" + log::Hex(id);
    SetKey(
        root, path + "/raftAttributes",
        Member{.id = id, .peer_urls = member.peer_urls, .is_learner = member.is_learner}.ToJson());
    if (!member.name.empty()) SetKey(root, path + "/attributes", member.ToJson());
  }
  for (const uint64_t id : members.removed) SetKey(root, "/0/removed_members/" + log::Hex(id), "");
  SetKey(root, "/0/version", EtcdVersionOf(members.etcd_mode.value_or(logpb::EtcdMode()).minor()));
  etcdfilepb::RaftSnapshot snapshot;
  snapshot.set_v2_store_json(json{{"Root", root}, {"CurrentVersion", 2}}.dump());
  snapshot.mutable_metadata()->set_index(index);
  snapshot.mutable_metadata()->set_term(term);
  *snapshot.mutable_metadata()->mutable_conf_state() = members.ToConfState();
  return snapshot;
}

std::string EncodeSnapFile(const etcdfilepb::RaftSnapshot& snapshot) {
  etcdfilepb::SnapFile envelope;
  envelope.set_snapshot(snapshot.SerializeAsString());
  envelope.set_crc(ExtendCrc32c(0, envelope.snapshot()));
  return envelope.SerializeAsString();
}

// The cluster's own keys are under "/0", and its users' under "/1".
std::optional<V2Store> V2Store::Parse(const std::string& text) {
  const json document = json::parse(text, nullptr, /*allow_exceptions=*/false);
  const json& top = Children(Field(document, "Root"));
  const json& own = Children(Field(top, "0"));
  V2Store store{.has_user_keys = !Children(Field(top, "1")).empty()};
  for (const auto& node : Children(Field(own, "members")).items()) {
    const json& value = Field(Field(Children(node.value()), "raftAttributes"), "Value");
    const std::optional<uint64_t> id = ParseMemberId(node.key());
    if (!id || !value.is_string()) return std::nullopt;
    std::optional<Member> member = Member::FromJson(value.get<std::string>());
    if (!member) return std::nullopt;
    member->id = *id;
    store.members.current.emplace(*id, *member);
  }
  for (const auto& node : Children(Field(own, "removed_members")).items()) {
    const std::optional<uint64_t> id = ParseMemberId(node.key());
    if (!id) return std::nullopt;
    store.members.removed.insert(*id);
  }
  if (!store.members.HasVoter()) return std::nullopt;
  return store;
}

std::string V2Store::FileName(const etcdfilepb::SnapshotMark& snapshot) {
  return absl::StrFormat("%016x-%016x.snap", snapshot.term(), snapshot.index());
}

std::string ReceivedDatabaseName(const etcdfilepb::SnapshotMark& snapshot) {
  return absl::StrFormat("%016x.snap.db", snapshot.index());
}

absl::StatusOr<V2Store> V2Store::Read(const std::string& path) {
  const auto file = disk::InputFile::Open(path);
  RETURN_IF_ERROR(file.status());
  if (file->size() > kFileBytesMax) return absl::DataLossError(path + " is too large");
  std::string bytes;
  RETURN_IF_ERROR(file->Read(0, file->size(), bytes));
  etcdfilepb::SnapFile envelope;
  etcdfilepb::RaftSnapshot snapshot;
  if (!ParseMessage(bytes, envelope) || envelope.crc() != ExtendCrc32c(0, envelope.snapshot()) ||
      !ParseMessage(envelope.snapshot(), snapshot)) {
    return absl::DataLossError(path + " is damaged: its checksum is wrong");
  }
  std::optional<V2Store> store = Parse(snapshot.v2_store_json());
  if (!store) return absl::DataLossError(path + " is damaged: its list of members is malformed");
  return *std::move(store);
}

}  // namespace bulkhead::applier
