#pragma once

#include <memory>
#include <optional>

#include "daemons/applier/hash.h"
#include "daemons/applier/host.h"
#include "daemons/applier/store.h"

namespace bulkhead::applier {

// HashKV at a readable revision, computed at low priority. Destroying it abandons the work.
class BackgroundHash {
 public:
  BackgroundHash(Host& host, Store& store, int64_t revision);
  BackgroundHash(const BackgroundHash&) = delete;
  BackgroundHash& operator=(const BackgroundHash&) = delete;
  ~BackgroundHash();

  // Set in a turn of its own.
  std::optional<uint32_t> result() const;

 private:
  struct Work;
  static void Run(Host& host, const std::shared_ptr<Work>& work);

  std::shared_ptr<Work> work_;
};

}  // namespace bulkhead::applier
