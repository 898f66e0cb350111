#include "tests/support/disk_faults/faulty_disk.h"

#include <filesystem>
#include <fstream>

#include "tests/support/disk_faults/layout.h"
#include "tests/support/disk_faults/power_cut.h"

namespace bulkhead::disk_faults {

namespace fs = std::filesystem;

FaultyDisk::FaultyDisk(const std::string& control, const std::string& recorded)
    : control_(control), recorded_(recorded) {
  fs::create_directory(control);
  if (recorded.empty()) return;
  fs::create_directory(recorded);
  StartRecord(control, recorded);
}

std::vector<std::string> FaultyDisk::Launcher() const {
  const char* asan_options = std::getenv("ASAN_OPTIONS");
  std::vector<std::string> words = {"env", "LD_PRELOAD=" BULKHEAD_PRELOAD,
                                    "BULKHEAD_DISK_FAULTS=" + control_,
                                    std::string("ASAN_OPTIONS=verify_asan_link_order=0:") +
                                        (asan_options != nullptr ? asan_options : "")};
  if (!recorded_.empty()) words.push_back("BULKHEAD_DISK_RECORD=" + recorded_);
  return words;
}

void FaultyDisk::SetRules(const std::vector<std::string>& rules) {
  const std::string draft = control_ + kRulesFile + ".new";
  std::ofstream file(draft);
  for (const std::string& rule : rules) file << rule << '\n';
  file.close();
  fs::remove(control_ + kHitFile);
  fs::rename(draft, control_ + kRulesFile);
}

bool FaultyDisk::WasHit() const { return fs::exists(control_ + kHitFile); }

void FaultyDisk::SwitchOff() { const std::ofstream file(control_ + kOffFile); }

bool FaultyDisk::IsOff() const { return fs::exists(control_ + kOffFile); }

void FaultyDisk::LoseUnsynced(uint64_t seed) {
  ApplyPowerCut(control_, recorded_, seed);
  Heal();
  fs::remove(control_ + kOffFile);
}

}  // namespace bulkhead::disk_faults
