#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace bulkhead::disk_faults {

// A test's side of the preloaded library. README.md has the language of the rules.
class FaultyDisk {
 public:
  // Creates the directory `control`. Unless `recorded` is empty, creates that too, and keeps track
  // of what is durable in it.
  FaultyDisk(const std::string& control, const std::string& recorded);

  // Words to put before a command so that it runs on this disk.
  std::vector<std::string> Launcher() const;

  // Replaces all the rules at once.
  void SetRules(const std::vector<std::string>& rules);
  void Heal() { SetRules({}); }
  // Whether a call has been hung, delayed or failed since the rules were set.
  bool WasHit() const;

  // From now on every call hangs.
  void SwitchOff();
  bool IsOff() const;
  // Drops or tears what was not synced, and switches the disk on again with no rules. Every process
  // that used it must be dead.
  void LoseUnsynced(uint64_t seed);

 private:
  std::string control_;
  std::string recorded_;
};

}  // namespace bulkhead::disk_faults
