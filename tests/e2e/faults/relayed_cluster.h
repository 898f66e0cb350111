#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "tests/e2e/harness/cluster.h"

namespace bulkhead::e2e {

// A cluster whose members reach each other through a TCP relay, in which a test can spoil the
// connections that one member makes to another.
class RelayedCluster {
 public:
  enum class Path : uint8_t {
    kGood,
    kNarrow,  // A connection stalls at a chunk of over 1,400 bytes, as with a wrong MTU.
    kSlow,    // 128 KiB a second.
  };

  explicit RelayedCluster(size_t size, const Words& flags = {});
  ~RelayedCluster();

  Cluster& operator*() { return cluster_; }
  Cluster* operator->() { return &cluster_; }

  // For the connections that are open too. Null stands for every member.
  void SetPath(const Member* from, const Member* to, Path path);

 private:
  void Accept(size_t to, int listener);
  void Relay(size_t to, Fd caller);
  std::atomic<Path>& PathOf(size_t from, size_t to) { return paths_[from * ports_.size() + to]; }

  std::deque<Port> ports_;  // The ones that the members advertise.
  Cluster cluster_;
  std::vector<std::atomic<Path>> paths_;
  std::vector<Fd> listeners_;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> acceptors_;
  std::mutex mutex_;
  std::vector<std::thread> relays_;
};

}  // namespace bulkhead::e2e
