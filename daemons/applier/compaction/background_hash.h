#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "daemons/applier/compaction/hash.h"
#include "daemons/applier/store/host.h"
#include "daemons/applier/store/store.h"

namespace bulkhead::applier {

// A hash of the store as it is now, computed at low priority. Destroying it abandons the work.
class BackgroundHash {
 public:
  // Called on any thread, again and again until it returns the hash.
  using Step = std::function<std::optional<uint64_t>(const View&, Budget&)>;

  BackgroundHash(Host& host, Store& store, Step step);
  BackgroundHash(const BackgroundHash&) = delete;
  BackgroundHash& operator=(const BackgroundHash&) = delete;
  ~BackgroundHash();

  // Nothing until the hash is finished. The host then runs a turn, so checking at the end of each
  // turn is enough.
  std::optional<uint64_t> result() const;

 private:
  struct Work;
  static void Run(Host& host, const std::shared_ptr<Work>& work);

  std::shared_ptr<Work> work_;
};

// HashKV at a readable revision, in the same way.
class BackgroundKvHash {
 public:
  BackgroundKvHash(Host& host, Store& store, int64_t revision);

  // Null until it is finished.
  const KvHash* result() const { return work_.result() ? hash_.get() : nullptr; }

 private:
  const std::shared_ptr<KvHash> hash_ = std::make_shared<KvHash>();
  const BackgroundHash work_;
};

}  // namespace bulkhead::applier
