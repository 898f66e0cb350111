#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "tests/e2e/harness/cluster.h"

namespace bulkhead::e2e {

// Clients that put through every member, each key exactly once, and remember what was acknowledged.
// A put that was applied twice therefore shows as a key at version 2.
class WriteLoad {
 public:
  // A RangeRequest or WatchCreateRequest for all its keys.
  static constexpr const char* kKeys = "key: 'load/' range_end: 'load0'";

  // Each client rests for `pause` between puts.
  explicit WriteLoad(Cluster& cluster, std::chrono::milliseconds pause = {});
  ~WriteLoad() { Stop(); }

  // Waits until each running member has acknowledged some more puts.
  void WaitForProgress();
  // Stops the load, and expects every running member to hold each acknowledged put at its revision,
  // and no put twice.
  void StopAndVerify();

 private:
  void Write(size_t member, const std::string& address, const std::string& prefix);
  void Stop();

  Cluster& cluster_;
  const std::chrono::milliseconds pause_;
  std::atomic<bool> stopping_ = false;
  std::vector<std::atomic<uint64_t>> counts_;  // By member.
  std::mutex mutex_;
  std::map<std::string, int64_t> acknowledged_;  // Revisions by key.
  std::vector<std::thread> threads_;
};

}  // namespace bulkhead::e2e
