#include "daemons/frontend/watch/watch_index.h"

#include <algorithm>
#include <array>

#include "shared/base/random.h"

namespace bulkhead::frontend {
namespace {

using Range = std::pair<std::string_view, std::string_view>;

constexpr std::string_view kNoEnd("\0", 1);

bool IsBelowEnd(std::string_view key, std::string_view end) { return end == kNoEnd || key < end; }

bool IsShortPrefix(std::string_view key, std::string_view end) {
  constexpr size_t kBytesMax = 128;
  if (key.empty() || key.size() > kBytesMax || key.size() != end.size()) return false;
  const size_t last = key.size() - 1;
  return key.substr(0, last) == end.substr(0, last) &&
         static_cast<uint8_t>(key[last]) + 1 == static_cast<uint8_t>(end[last]);
}

}  // namespace

WatchGroup::WatchGroup(std::string_view key, std::string_view range_end)
    : key_size_(key.size()), bounds_(key.size() + range_end.size(), '\0') {
  std::ranges::copy(range_end, std::ranges::copy(key, bounds_.begin()).out);
}

bool WatchGroup::Contains(std::string_view candidate) const {
  return range_end().empty() ? candidate == key()
                             : candidate >= key() && IsBelowEnd(candidate, range_end());
}

struct WatchIndex::Node {
  using Link = std::unique_ptr<Node>;

  Node(const Range& range, uint32_t its_priority)
      : group(range.first, range.second), priority(its_priority) {}

  Range range() const { return {group.key(), group.range_end()}; }

  void Recount() {
    highest_end = group.range_end();
    for (const Link& child : children) {
      if (child && highest_end != kNoEnd && IsBelowEnd(highest_end, child->highest_end))
        highest_end = child->highest_end;
    }
  }

  // Makes the child on `side` the top of the subtree.
  static void Lift(Link& top, size_t side) {
    Link child = std::move(top->children[side]);
    top->children[side] = std::move(child->children[1 - side]);
    top->Recount();
    child->children[1 - side] = std::move(top);
    top = std::move(child);
  }

  static WatchGroup& FindOrInsert(Link& top, const Range& range, uint32_t priority) {
    if (!top) {
      top = std::make_unique<Node>(range, priority);
      top->Recount();
    }
    if (top->range() == range) return top->group;
    const size_t side = range < top->range() ? 0 : 1;
    WatchGroup& group = FindOrInsert(top->children[side], range, priority);
    if (top->children[side]->priority > top->priority) Lift(top, side);
    top->Recount();
    return group;
  }

  static void Erase(Link& top, const WatchGroup& group) {
    auto& [left, right] = top->children;
    if (&top->group != &group) {
      Erase(Range(group.key(), group.range_end()) < top->range() ? left : right, group);
    } else if (left && right) {
      const size_t side = left->priority > right->priority ? 0 : 1;
      Lift(top, side);
      Erase(top->children[1 - side], group);
    } else {
      Link rest = std::move(left ? left : right);
      top = std::move(rest);
      return;
    }
    top->Recount();
  }

  static void Find(Node* node, std::string_view key, std::vector<WatchGroup*>& groups) {
    for (; node != nullptr && IsBelowEnd(key, node->highest_end); node = node->children[1].get()) {
      Find(node->children[0].get(), key, groups);
      if (key < node->group.key()) return;
      if (IsBelowEnd(key, node->group.range_end())) groups.push_back(&node->group);
    }
  }

  WatchGroup group;
  std::array<Link, 2> children;
  std::string_view highest_end;
  uint32_t priority;
};

WatchIndex::WatchIndex() : priorities_(RandomId()) {}
WatchIndex::~WatchIndex() = default;

WatchIndex::Table* WatchIndex::TableFor(std::string_view key, std::string_view range_end) {
  if (range_end.empty()) return &keys_;
  return IsShortPrefix(key, range_end) ? &prefixes_[key.size()] : nullptr;
}

void WatchIndex::Add(Watcher& watcher, std::string_view key, std::string_view range_end) {
  Table* const table = TableFor(key, range_end);
  if (table == nullptr) {
    watcher.group = &Node::FindOrInsert(ranges_, {key, range_end}, priorities_());
  } else if (const auto found = table->find(key); found != table->end()) {
    watcher.group = found->get();
  } else {
    watcher.group = table->insert(std::make_unique<WatchGroup>(key, range_end)).first->get();
  }
  watcher.group->watchers.push_back(watcher);
}

void WatchIndex::Remove(Watcher& watcher) {
  WatchGroup& group = *std::exchange(watcher.group, nullptr);
  group.watchers.erase(group.watchers.iterator_to(watcher));
  if (!group.watchers.empty()) return;
  Table* const table = TableFor(group.key(), group.range_end());
  if (table == nullptr) return Node::Erase(ranges_, group);
  const size_t length = group.key().size();
  table->erase(table->find(group.key()));
  if (table != &keys_ && table->empty()) prefixes_.erase(length);
}

void WatchIndex::Find(std::string_view key, std::vector<WatchGroup*>& groups) const {
  const auto probe = [&](const Table& table, std::string_view wanted) {
    if (const auto found = table.find(wanted); found != table.end()) groups.push_back(found->get());
  };
  probe(keys_, key);
  for (const auto& [length, table] : prefixes_) {
    if (length > key.size()) break;
    probe(table, key.substr(0, length));
  }
  Node::Find(ranges_.get(), key, groups);
}

}  // namespace bulkhead::frontend
