#include "tests/support/disk_faults/power_cut.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <map>
#include <random>
#include <set>
#include <sstream>

#include "tests/support/disk_faults/layout.h"

namespace bulkhead::disk_faults {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kSectorBytes = 512;

ino_t InodeOf(const fs::path& path) {
  struct stat facts {};
  if (stat(path.c_str(), &facts) != 0) throw std::runtime_error("cannot stat " + path.string());
  return facts.st_ino;
}

std::string Contents(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  return std::move(bytes).str();
}

void RecordAsSynced(const std::string& control, const fs::path& path) {
  const std::string synced = RecordPath(control, InodeOf(path), kSynced);
  if (!fs::is_directory(path)) {
    fs::copy_file(path, synced);
    return;
  }
  std::ofstream entries(synced);
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    if (!entry.is_regular_file() && !entry.is_directory()) continue;
    entries << InodeOf(entry.path()) << ' ' << entry.path().filename() << '\n';
    RecordAsSynced(control, entry.path());
  }
}

class PowerCut {
 public:
  PowerCut(std::string control, const fs::path& root, uint64_t seed)
      : control_(std::move(control)), random_(seed), loses_all_(random_() % 3 == 0) {
    named_[InodeOf(root)] = root;
    for (const auto& entry : fs::recursive_directory_iterator(root)) {
      named_[InodeOf(entry.path())] = entry.path();
    }
  }

  // Makes at `target` what is left of a file or directory.
  void Salvage(ino_t inode, const fs::path& target) {
    const auto found = named_.find(inode);
    const fs::path cached =
        found != named_.end() ? found->second : fs::path(RecordPath(control_, inode, kRemoved));
    if (!fs::is_directory(cached)) {
      std::ofstream(target) << SurvivingBytes(inode, Contents(cached));
      return;
    }
    fs::create_directory(target, cached);
    for (const auto& [name, child] : SurvivingEntries(inode)) Salvage(child, target / name);
  }

 private:
  // As likely to be 0, or `most`, as to be anywhere.
  uint64_t UpTo(uint64_t most) {
    const uint64_t choice = loses_all_ ? 0 : random_() % 3;
    if (choice == 2) return random_() % (most + 1);
    return choice * most;
  }

  std::string SurvivingBytes(ino_t inode, const std::string& cached) {
    std::string bytes = Contents(RecordPath(control_, inode, kSynced));
    if (cached.size() >= bytes.size()) {
      bytes.resize(bytes.size() + UpTo(cached.size() - bytes.size()));
    } else if (UpTo(1) == 1) {
      bytes.resize(cached.size());
    }
    std::set<uint64_t> sectors;
    std::ifstream extents(RecordPath(control_, inode, kUnsynced));
    for (Extent extent{}; extents.read(reinterpret_cast<char*>(&extent), sizeof extent);) {
      for (uint64_t at = extent.offset / kSectorBytes * kSectorBytes;
           at < extent.offset + extent.size; at += kSectorBytes) {
        sectors.insert(at);
      }
    }
    const bool torn = UpTo(1) == 1;
    const bool whole = UpTo(1) == 1;
    const uint64_t end = std::min(bytes.size(), cached.size());
    for (const uint64_t at : sectors) {
      const bool survives = torn ? random_() % 2 == 0 : whole;
      if (survives && at < end) cached.copy(&bytes[at], std::min(kSectorBytes, end - at), at);
    }
    return bytes;
  }

  std::map<std::string, ino_t> SurvivingEntries(ino_t directory) {
    std::map<std::string, ino_t> entries;
    ino_t inode = 0;
    std::string name;
    std::ifstream synced(RecordPath(control_, directory, kSynced));
    while (synced >> inode >> std::quoted(name)) entries[name] = inode;

    const std::string text = Contents(RecordPath(control_, directory, kUnsynced));
    std::istringstream changes(text);
    std::string old_name;
    for (uint64_t left = UpTo(std::count(text.begin(), text.end(), '\n')); left > 0; --left) {
      changes >> inode >> std::quoted(name) >> std::quoted(old_name);
      entries.erase(old_name);
      entries.erase(name);
      if (inode != 0) entries[name] = inode;
    }
    return entries;
  }

  const std::string control_;
  std::mt19937_64 random_;
  const bool loses_all_;
  std::map<ino_t, fs::path> named_;
};

}  // namespace

void StartRecord(const std::string& control, const std::string& root) {
  fs::remove_all(control + kRecordFolder);
  fs::create_directory(control + kRecordFolder);
  RecordAsSynced(control, root);
}

void ApplyPowerCut(const std::string& control, const std::string& root, uint64_t seed) {
  const std::string salvaged = control + "/salvaged";
  PowerCut(control, root, seed).Salvage(InodeOf(root), salvaged);
  fs::remove_all(root);
  fs::rename(salvaged, root);
  StartRecord(control, root);
}

}  // namespace bulkhead::disk_faults
