#pragma once

#include <absl/container/flat_hash_map.h>

#include <boost/intrusive/list.hpp>
#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "shared/watch/rules.h"

namespace bulkhead::frontend {

class WatchStream;
struct WatchGroup;

struct Watcher : boost::intrusive::list_base_hook<>, watch::Options {
  enum class State : uint8_t {
    kLive,       // Gets each event as it comes.
    kLagging,    // Holds only next_revision, and catches up when its client has room.
    kCompacted,  // Cancelled, but its id stays taken.
  };

  WatchStream* stream = nullptr;
  WatchGroup* group = nullptr;
  int64_t id = 0;
  int64_t start_revision = 0;  // As the client gave it.
  // It has had, or does not want, every event below this. Not advanced while it is live.
  int64_t next_revision = 0;
  State state = State::kLive;
  bool quiet = true;  // It has sent no event since the last progress tick.
};

// The watchers of one key or range, which share the work of matching and encoding.
struct WatchGroup {
  bool Contains(std::string_view candidate) const;

  std::string key;
  std::string range_end;  // Empty for one key, and "\0" for no end.
  boost::intrusive::list<Watcher, boost::intrusive::constant_time_size<false>> watchers;
  // Scratch for the hub: one more than this group's place among those that a revision touches.
  uint32_t touched = 0;
};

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
  struct Node;  // Of a treap of ranges, each knowing the highest end beneath it.

  absl::flat_hash_map<std::string_view, std::unique_ptr<WatchGroup>> keys_;
  std::unique_ptr<Node> ranges_;
  std::minstd_rand priorities_;
};

}  // namespace bulkhead::frontend
