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

// `rest` is any other fields.
void WriteResponse(net::Call& call, std::string_view header, int64_t id, std::string_view rest,
                   std::string_view events);
// As responses of under `bytes_max` where the events allow, with `fragment` on all but the last.
void WriteFragments(net::Call& call, std::string_view header, int64_t id, std::string_view events,
                    size_t bytes_max);

}  // namespace bulkhead::watch
