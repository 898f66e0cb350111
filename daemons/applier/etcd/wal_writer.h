#pragma once

#include <cstdint>
#include <ostream>

#include "proto/etcd/raft_files.pb.h"

namespace bulkhead::applier {

// Writes the first and only file of an etcd log, which begins after a snapshot.
class EtcdWalWriter {
 public:
  static constexpr const char* kFileName = "0000000000000000-0000000000000000.wal";

  EtcdWalWriter(std::ostream& out, const etcdfilepb::Metadata& metadata,
                const etcdfilepb::SnapshotMark& snapshot);

  void Add(const etcdfilepb::Entry& entry) {
    Write(etcdfilepb::WalRecord::ENTRY, entry.SerializeAsString());
  }
  void Add(const etcdfilepb::HardState& state) {
    Write(etcdfilepb::WalRecord::HARD_STATE, state.SerializeAsString());
  }

 private:
  void Write(etcdfilepb::WalRecord::Type type, std::string data);

  std::ostream& out_;
  uint32_t crc_ = 0;
};

}  // namespace bulkhead::applier
