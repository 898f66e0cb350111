#include "daemons/applier/read/page_prefetch.h"

#include <algorithm>
#include <utility>

namespace bulkhead::applier {

std::shared_ptr<PagePrefetch::Page> PagePrefetch::Add(Key key) {
  const auto page = std::make_shared<Page>();
  page->key = std::move(key);
  const std::lock_guard lock(mutex_);
  if (pages_.size() == kPagesMax) pages_.pop_front();
  return pages_.emplace_back(page);
}

std::shared_ptr<PagePrefetch::Page> PagePrefetch::Find(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(pages_, key, &Page::key);
  return found == pages_.end() ? nullptr : *found;
}

std::optional<std::string> PagePrefetch::Take(const Key& key, bool may_wait) {
  const std::shared_ptr<Page> page = Find(key);
  if (page == nullptr) return "";
  std::unique_lock page_lock(page->mutex, std::try_to_lock);
  if (!page_lock.owns_lock()) {
    if (!may_wait) return std::nullopt;
    page_lock.lock();
  }
  page->taken = true;
  const std::lock_guard lock(mutex_);
  std::erase(pages_, page);
  return std::exchange(page->rows, {});
}

}  // namespace bulkhead::applier
