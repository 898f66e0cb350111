#pragma once

#include <map>

#include "tests/e2e/harness/cluster.h"
#include "tests/support/disk_faults/faulty_disk.h"

namespace bulkhead::e2e {

// A cluster in which each member has a disk that a test can break.
class FaultyCluster : public Cluster {
 public:
  explicit FaultyCluster(size_t size, const Words& flags = {}, Launch launch = kStarted);

  disk_faults::FaultyDisk& disk(const Member& member) { return disks_.at(&member); }

  // Kills those of the members that run, at one moment, and loses what they had not synced.
  void CutPower(const std::vector<Member*>& victims, uint64_t seed);

 private:
  std::map<const Member*, disk_faults::FaultyDisk> disks_;
};

inline std::string StoreDir(const Member& member) { return member.DataDir() + "/member/store"; }

inline Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// A pause for WriteLoad that leaves the processor to the servers while a test waits.
inline constexpr std::chrono::milliseconds kGentle{8};

// Flags under which only a real failure, not a busy machine, changes the leader.
inline Words Patient() { return {"--election-timeout=5000", "--disk-stall-timeout=30s"}; }

// How many lines of the member's latest run have this message.
size_t CountLogged(const Member& member, const std::string& message);
void WaitUntilLogged(const Member& member, const std::string& message, size_t count = 1);

// Sends the put again until it is acknowledged, and returns its revision.
int64_t SetUntilAcknowledged(const Member& member, const std::string& key,
                             const std::string& value);

absl::Status Defragment(Client& client);

// The same for the same seed, and incompressible.
std::string RandomBytes(size_t size, uint64_t seed);

}  // namespace bulkhead::e2e
