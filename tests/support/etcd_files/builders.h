#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "proto/etcd/raft_files.pb.h"

// Makes files like etcd's, including ones that a real etcd leaves only by rare chance.
namespace bulkhead::test {

using BoltRows = std::map<std::string, std::string>;
using BoltBuckets = std::map<std::string, BoltRows>;

std::string BoltFile(const BoltBuckets& buckets);
// A database with no keys, in which the members 1 and 2 vote. Before 3.6, `version` is empty.
BoltBuckets EtcdDatabase(uint64_t index, uint64_t term, const std::string& version = "3.7.0");
std::string MemberJson(uint64_t id, bool is_learner = false);
std::string SnapFile(std::string_view v2_store_json);

void Overwrite(const std::string& path, std::string_view bytes);

// The log of member 1 of cluster 9.
class EtcdWalBuilder {
 public:
  EtcdWalBuilder() { BeginFile(); }

  EtcdWalBuilder& BeginFile();
  EtcdWalBuilder& Record(int type, std::string_view data);
  EtcdWalBuilder& Entry(uint64_t index, uint64_t term, std::string_view data = {});
  EtcdWalBuilder& Entries(uint64_t first, uint64_t last, uint64_t term);
  EtcdWalBuilder& Change(uint64_t index, uint64_t term, etcdfilepb::ConfChange::Type type,
                         uint64_t member_id, std::string_view member_json);
  EtcdWalBuilder& HardState(uint64_t term, uint64_t vote, uint64_t commit);
  EtcdWalBuilder& Snapshot(uint64_t index, uint64_t term);

  // By name.
  std::map<std::string, std::string>& files() { return files_; }
  // Replaces any log that is there.
  void WriteTo(const std::string& directory) const;

 private:
  std::map<std::string, std::string> files_;
  uint32_t crc_ = 0;
};

}  // namespace bulkhead::test
