#pragma once

#include "daemons/wal/directory.h"

namespace bulkhead::wal {

enum class Durability : uint8_t {
  kSynced,
  kUnsafe,  // Every Sync does nothing.
};

// The directory must exist, and making its own name durable is up to whoever created it.
absl::StatusOr<std::unique_ptr<Directory>> OpenPosixDirectory(const std::string& path,
                                                              Durability durability);

}  // namespace bulkhead::wal
