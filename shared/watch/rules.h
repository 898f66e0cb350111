#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace etcdserverpb {
class WatchCreateRequest;
}

// What a create request means, for a front end and the proxy alike.
namespace bulkhead::watch {

// The watch_id of a response that is for no one watcher.
inline constexpr int64_t kNoWatcher = -1;

struct Options {
  void Read(const etcdserverpb::WatchCreateRequest& request);

  bool prev_kv = false;
  bool no_put = false;
  bool no_delete = false;
  bool fragment = false;
  bool progress_notify = false;
};

std::string_view KeyOf(const etcdserverpb::WatchCreateRequest& request);

// How much a watcher counts against --max-watchers. Long keys count extra, for their memory.
inline size_t WeightOf(std::string_view key, std::string_view range_end) {
  return 1 + (key.size() + range_end.size()) / 512;
}

// Turns the result of an auth check into a cancel_reason: empty if `status` is OK, and nothing if
// it is an error that is not about the caller's rights.
std::optional<std::string> DescribeRefusal(const absl::Status& status);

// The cancel_reason for a request that cannot be granted, or else empty. `refusal` is from
// DescribeRefusal, and `id_taken` is about the request's watch_id.
std::string FindFault(const etcdserverpb::WatchCreateRequest& request, const std::string& refusal,
                      bool id_taken);

// The id for a new watcher. `watchers` is by id, and `next_id` is the stream's counter.
template <typename Map>
int64_t ChooseId(int64_t asked, const Map& watchers, int64_t& next_id) {
  if (asked != 0) return asked;
  while (watchers.contains(next_id)) ++next_id;
  return next_id++;
}

}  // namespace bulkhead::watch
