#pragma once

#include <absl/status/status.h>

#include <memory>
#include <string>
#include <string_view>

#include "daemons/applier/read/read_job.h"
#include "proto/bulkhead/log.pb.h"
#include "proto/etcd/raft_files.pb.h"
#include "shared/base/fd.h"

// Snapshots to and from etcd's members, in the chunks that ipc::kEtcdStoreFormat describes.
namespace bulkhead::applier {

class EtcdChunkWriter {
 public:
  explicit EtcdChunkWriter(const Progress& progress);

  // The chunks are empty while it measures the store, so that Raft sees progress.
  void Next(const View& view, std::string& chunk);
  bool finished() const { return finished_; }

 private:
  const Progress progress_;
  const std::unique_ptr<ReadJob> backup_;
  bool has_begun_ = false;
  bool finished_ = false;
  std::string held_;  // The database's first bytes, while the description goes ahead.
};

// Keeps etcd's database in a file that has no name, and imports it once it is whole.
class EtcdChunkReader {
 public:
  EtcdChunkReader(std::string directory, logpb::EtcdMode mode)
      : directory_(std::move(directory)), mode_(std::move(mode)) {}

  absl::Status Add(std::string_view chunk);
  absl::Status ImportInto(Database& database) const;

 private:
  const std::string directory_;
  const logpb::EtcdMode mode_;
  etcdfilepb::RaftSnapshot description_;
  Fd file_;
};

}  // namespace bulkhead::applier
