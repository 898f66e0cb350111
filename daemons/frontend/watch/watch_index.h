#pragma once

#include <absl/container/flat_hash_set.h>

#include <boost/intrusive/list.hpp>
#include <cstdint>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "daemons/frontend/watch/watch_sink.h"
#include "shared/watch/rules.h"

namespace bulkhead::frontend {

class WatchGroup;

struct Watcher : boost::intrusive::list_base_hook<>, watch::Options {
  enum class State : uint8_t {
    kLive,       // Gets each event as it comes.
    kLagging,    // Holds only next_revision, and catches up when its client has room.
    kCompacted,  // Cancelled, but its id stays taken.
  };

  // The small fields come first, to share a word with the options.
  State state = State::kLive;
  bool quiet = true;          // It has sent no event since the last progress tick.
  bool starts_ahead = false;  // The client chose a next_revision that was still in the future.
  WatchSink* stream = nullptr;
  WatchGroup* group = nullptr;
  int64_t id = 0;
  // It has had, or does not want, every event below this. Not advanced while it is live.
  int64_t next_revision = 0;
};

// The watchers of one key or range, which share the work of matching and encoding.
class WatchGroup {
 public:
  WatchGroup(std::string_view key, std::string_view range_end);

  std::string_view key() const { return {bounds_.data(), key_size_}; }
  // Empty for one key, and "\0" for no end.
  std::string_view range_end() const { return std::string_view(bounds_).substr(key_size_); }
  bool Contains(std::string_view candidate) const;

  boost::intrusive::list<Watcher, boost::intrusive::constant_time_size<false>> watchers;
  // Scratch for the hub: one more than this group's place among those that a revision touches.
  uint32_t touched = 0;

 private:
  uint32_t key_size_;
  std::string bounds_;
};

// There may be millions of each, and 56 bytes is the most that fits malloc's 64-byte chunk.
static_assert(sizeof(Watcher) <= 56 && sizeof(WatchGroup) <= 56);

// Finds the watchers of a key, in time that grows with the matches and only logarithmically with
// the rest.
class WatchIndex {
 public:
  WatchIndex();
  ~WatchIndex();

  void Add(Watcher& watcher, std::string_view key, std::string_view range_end);
  void Remove(Watcher& watcher);
  // Appends the groups that contain `key`.
  void Find(std::string_view key, std::vector<WatchGroup*>& groups) const;

 private:
  // A node of an interval tree: a treap of ranges, each with the highest end in its subtree.
  struct Node;

  // Hashes and compares groups by their keys.
  struct ByKey {
    using is_transparent = void;

    static std::string_view Of(std::string_view key) { return key; }
    static std::string_view Of(const std::unique_ptr<WatchGroup>& group) { return group->key(); }
    size_t operator()(const auto& a) const { return absl::Hash<std::string_view>()(Of(a)); }
    bool operator()(const auto& a, const auto& b) const { return Of(a) == Of(b); }
  };

  using Table = absl::flat_hash_set<std::unique_ptr<WatchGroup>, ByKey, ByKey>;

  // Null for a range that belongs in the treap.
  Table* TableFor(std::string_view key, std::string_view range_end);

  Table keys_;
  // Short prefixes, by their length. A probe for each length that is in use misses the cache far
  // less often than a walk down a large treap.
  std::map<size_t, Table> prefixes_;
  std::unique_ptr<Node> ranges_;
  std::minstd_rand priorities_;
};

}  // namespace bulkhead::frontend
