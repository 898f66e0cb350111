#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

// The control directory, which the preloaded library shares with a test.
namespace bulkhead::disk_faults {

inline constexpr const char* kRulesFile = "/rules";
inline constexpr const char* kHitFile = "/hit";
inline constexpr const char* kOffFile = "/off";
inline constexpr const char* kRecordFolder = "/record";

// The record has up to three files for each inode.
//
// For a file, its contents as of its last sync. For a directory, a line "INODE NAME" for each
// entry.
inline constexpr const char* kSynced = ".synced";
// For a file, the Extents written since. For a directory, a line "INODE NAME OLD-NAME" for each
// change since. A removal has inode 0, and only a rename has an old name. Names are std::quoted.
inline constexpr const char* kUnsynced = ".unsynced";
// The inode itself once it has been removed, which also keeps its number from being used again.
inline constexpr const char* kRemoved = ".removed";

struct Extent {
  uint64_t offset;
  uint64_t size;
};

inline std::string RecordPath(const std::string& control, ino_t inode, const char* kind) {
  return control + kRecordFolder + "/" + std::to_string(inode) + kind;
}

}  // namespace bulkhead::disk_faults
