#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "shared/ipc/events.h"
#include "shared/watch/rules.h"

namespace etcdserverpb {
class ResponseHeader;
}

namespace bulkhead::net {
class Call;
}

// WatchResponses, put together from parts that many watchers share.
namespace bulkhead::watch {

// Appends the events that one watcher wants, as the `events` field.
void EncodeEvents(const Options& options, std::span<const ipc::Event> events, std::string& out);
// Appends the `header` field.
void EncodeHeader(const etcdserverpb::ResponseHeader& header, std::string& out);

// Encodes some events once for all the watchers that want the same bytes.
class Encodings {
 public:
  explicit Encodings(std::span<const ipc::Event> events) : events_(events) {}

  const std::string& For(const Options& options) {
    std::optional<std::string>& encoded =
        variants_[(options.prev_kv ? 1 : 0) | (options.no_put ? 2 : 0) |
                  (options.no_delete ? 4 : 0)];
    if (!encoded) EncodeEvents(options, events_, encoded.emplace());
    return *encoded;
  }

 private:
  std::span<const ipc::Event> events_;
  std::array<std::optional<std::string>, 8> variants_;
};

// Writes one WatchResponse from its encoded fields. `rest` holds any fields beyond those named.
void WriteResponse(net::Call& call, std::string_view header, int64_t id, std::string_view rest,
                   std::string_view events);
// Writes the events in responses of under `bytes_max`, unless a single event is larger. All but the
// last have `fragment` set.
void WriteFragments(net::Call& call, std::string_view header, int64_t id, std::string_view events,
                    size_t bytes_max);

}  // namespace bulkhead::watch
