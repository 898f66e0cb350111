#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Which trace a request belongs to, and how that travels with it.
namespace bulkhead::trace {

using TraceId = std::array<char, 16>;
using SpanId = std::array<char, 8>;

struct Context {
  TraceId trace{};
  SpanId span{};  // The parent of whatever is done for the request. All zero for none.
};

SpanId NewSpanId();

// Decides whether to trace a call. A valid W3C `traceparent` decides for itself. Without one,
// `per_million` of the calls begin a new trace. Returns nothing for a call that is not sampled.
std::optional<Context> Sample(std::optional<std::string_view> traceparent, uint64_t per_million);

// Adds the context to an encoded InternalRaftRequest or Query, as a logpb.Origin that holds nothing
// else. So it reaches every process that the request does, on any member.
void Mark(std::string& envelope, const Context& context);

struct Marked {
  Context context;
  // From a log entry's Origin.
  uint64_t session = 0;
  uint64_t request = 0;
};
std::optional<Marked> FindMark(std::string_view envelope);

}  // namespace bulkhead::trace
