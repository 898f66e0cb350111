#include "tests/support/etcd_files/builders.h"

#include <absl/strings/str_format.h>

#include <filesystem>
#include <fstream>

#include "daemons/applier/etcd/bolt_writer.h"
#include "shared/base/check.h"
#include "shared/disk/paths.h"
#include "shared/etcd_files/checksums.h"
#include "shared/etcd_files/members.h"
#include "shared/etcd_files/schema.h"

namespace bulkhead::test {

using etcdfilepb::WalRecord;

std::string BoltFile(const BoltBuckets& buckets) {
  std::string pages;
  applier::BoltWriter writer(pages);
  for (const auto& [name, rows] : buckets) {
    for (const auto& [key, value] : rows) writer.Add(key, value);
    writer.EndBucket(name);
  }
  const std::string head = applier::BoltWriter::Head(writer.Finish());
  return head + pages;
}

BoltBuckets EtcdDatabase(uint64_t index, uint64_t term, const std::string& version) {
  BoltBuckets buckets;
  buckets["meta"]["consistent_index"] = etcd_files::EncodeInteger(index);
  if (term != 0) buckets["meta"]["term"] = etcd_files::EncodeInteger(term);
  if (!version.empty()) buckets["meta"]["storageVersion"] = version;
  buckets["members"] = {{"1", MemberJson(1)}, {"2", MemberJson(2)}};
  return buckets;
}

std::string MemberJson(uint64_t id, bool is_learner) {
  return etcd_files::Member{id, {"http://m" + std::to_string(id) + ":1"}, is_learner}.ToJson();
}

std::string SnapFile(std::string_view v2_store_json) {
  etcdfilepb::RaftSnapshot snapshot;
  snapshot.set_v2_store_json(std::string(v2_store_json));
  etcdfilepb::SnapFile file;
  file.set_snapshot(snapshot.SerializeAsString());
  file.set_crc(etcd_files::ExtendCrc32c(0, file.snapshot()));
  return file.SerializeAsString();
}

void Overwrite(const std::string& path, std::string_view bytes) {
  std::filesystem::remove(path);  // Truncating would make some file systems sync it.
  CHECK((std::ofstream(path, std::ios::binary) << bytes).flush().good());
}

EtcdWalBuilder& EtcdWalBuilder::BeginFile() {
  files_.try_emplace(absl::StrFormat("%016x-%016x.wal", files_.size(), 0));
  etcdfilepb::Metadata metadata;
  metadata.set_member_id(1);
  metadata.set_cluster_id(9);
  return Record(WalRecord::CRC_SEED, {}).Record(WalRecord::METADATA, metadata.SerializeAsString());
}

EtcdWalBuilder& EtcdWalBuilder::Record(int type, std::string_view data) {
  crc_ = etcd_files::ExtendCrc32c(crc_, data);
  WalRecord record;
  record.set_type(static_cast<WalRecord::Type>(type));
  record.set_crc(crc_);
  record.set_data(std::string(data));
  const std::string bytes = record.SerializeAsString();
  const uint64_t padding = -bytes.size() % 8;
  const uint64_t header = bytes.size() | (padding == 0 ? 0 : (0x80 | padding) << 56);
  files_.rbegin()->second.append(bolt::BytesOf(header)).append(bytes).append(padding, '\0');
  return *this;
}

EtcdWalBuilder& EtcdWalBuilder::Entry(uint64_t index, uint64_t term, std::string_view data) {
  etcdfilepb::Entry entry;
  entry.set_index(index);
  entry.set_term(term);
  entry.set_data(std::string(data));
  return Record(WalRecord::ENTRY, entry.SerializeAsString());
}

EtcdWalBuilder& EtcdWalBuilder::Entries(uint64_t first, uint64_t last, uint64_t term) {
  for (uint64_t index = first; index <= last; ++index) Entry(index, term);
  return *this;
}

EtcdWalBuilder& EtcdWalBuilder::Change(uint64_t index, uint64_t term,
                                       etcdfilepb::ConfChange::Type type, uint64_t member_id,
                                       std::string_view member_json) {
  etcdfilepb::ConfChange change;
  change.set_type(type);
  change.set_member_id(member_id);
  change.set_member_json(std::string(member_json));
  etcdfilepb::Entry entry;
  entry.set_type(etcdfilepb::Entry::CONF_CHANGE);
  entry.set_index(index);
  entry.set_term(term);
  entry.set_data(change.SerializeAsString());
  return Record(WalRecord::ENTRY, entry.SerializeAsString());
}

EtcdWalBuilder& EtcdWalBuilder::HardState(uint64_t term, uint64_t vote, uint64_t commit) {
  etcdfilepb::HardState state;
  state.set_term(term);
  state.set_vote(vote);
  state.set_commit(commit);
  return Record(WalRecord::HARD_STATE, state.SerializeAsString());
}

EtcdWalBuilder& EtcdWalBuilder::Snapshot(uint64_t index, uint64_t term) {
  etcdfilepb::SnapshotMark mark;
  mark.set_index(index);
  mark.set_term(term);
  return Record(WalRecord::SNAPSHOT_MARK, mark.SerializeAsString());
}

void EtcdWalBuilder::WriteTo(const std::string& directory) const {
  for (const disk::Path& path : disk::List(directory)) {
    if (path.extension() == ".wal") std::filesystem::remove(path);
  }
  for (const auto& [name, bytes] : files_) Overwrite(disk::Path(directory) / name, bytes);
}

}  // namespace bulkhead::test
