#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Events as they go from the applier to a front end: encoded once, as clients will get them, behind
// what a front end needs to match them without parsing.
namespace bulkhead::ipc {

struct Event {
  int64_t revision = 0;
  bool is_delete = false;
  std::string_view key;
  std::string_view plain;         // An mvccpb.Event.
  std::string_view with_prev_kv;  // The same, with prev_kv if it has one.
};

// `kv` and `prev_kv` are encoded mvccpb.KeyValue; `prev_kv` is empty if there is none.
void AppendEvent(std::string& out, int64_t revision, bool is_delete, std::string_view key,
                 std::string_view kv, std::string_view prev_kv);

// Takes the first event off `events`. Returns nothing at the end, or if the bytes are malformed.
std::optional<Event> TakeEvent(std::string_view& events);

// Opens the answer to a History query. The matching events follow, and there may be none. If the
// query's first_revision is below compact_revision, it has been compacted and nothing follows.
struct HistoryPage {
  // Where the next page begins. A page ends inside a revision, with `next_change` above 0, only if
  // it also began in that revision.
  int64_t next_revision;
  uint64_t next_change;
  int64_t current_revision;
  int64_t compact_revision;
};

}  // namespace bulkhead::ipc
