#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

namespace bulkhead::applier {

// A cache for paged lists: the next page is read while the client is still busy with the last. A
// range's contents at a given revision never change, so no page can go stale. Any thread may use
// it.
class PagePrefetch {
 public:
  // The oldest page is dropped to make room.
  static constexpr size_t kPagesMax = 8;

  struct Key {
    bool operator==(const Key&) const = default;

    std::string begin;
    std::string end;
    int64_t revision = 0;
    int64_t limit = 0;
    bool keys_only = false;
  };

  struct Page {
    Key key;
    std::mutex mutex;    // Guards the rest, and is held for as long as the page is being read.
    bool taken = false;  // The client has already asked, so do not start reading.
    std::string rows;    // Some or all of the page, from its start.
  };

  // Returns the page for the caller to fill.
  std::shared_ptr<Page> Add(Key key);
  // Removes a page and returns its rows, which are empty if there is no such page. If the page is
  // still being read, this waits if `may_wait`, and otherwise returns nothing.
  std::optional<std::string> Take(const Key& key, bool may_wait);

 private:
  std::shared_ptr<Page> Find(const Key& key);

  std::mutex mutex_;
  std::deque<std::shared_ptr<Page>> pages_;
};

}  // namespace bulkhead::applier
