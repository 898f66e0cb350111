#include "shared/trace/context.h"

#include <algorithm>
#include <bit>
#include <boost/algorithm/hex.hpp>
#include <cstring>
#include <random>

#include "shared/base/random.h"
#include "shared/base/status.h"
#include "shared/base/wire.h"

namespace bulkhead::trace {
namespace {

// InternalRaftRequest.origin, and the fields of logpb.Origin.
constexpr uint32_t kOriginField = 10000;
constexpr uint32_t kSessionField = 2;
constexpr uint32_t kRequestField = 3;
constexpr uint32_t kTraceField = 15;

constexpr uint64_t kMillion = 1'000'000;

// Without a system call, since every request of a member that traces draws one.
uint64_t Draw() {
  static thread_local std::mt19937_64 random(RandomId());
  return random();
}

template <size_t kBytes>
bool ParseHex(std::string_view text, std::array<char, kBytes>& out) {
  if (text.find_first_not_of("0123456789abcdef") != std::string_view::npos) return false;
  boost::algorithm::unhex(text, out.begin());
  return true;
}

// version-trace-span-flags, after which a later version may have more.
bool ParseTraceparent(std::string_view text, Context& context, bool& sampled) {
  constexpr size_t kLength = 55;
  std::array<char, 1> version{};
  std::array<char, 1> flags{};
  if (text.size() < kLength || text[2] != '-' || text[35] != '-' || text[52] != '-' ||
      !ParseHex(text.substr(0, 2), version) || !ParseHex(text.substr(3, 32), context.trace) ||
      !ParseHex(text.substr(36, 16), context.span) || !ParseHex(text.substr(53, 2), flags)) {
    return false;
  }
  sampled = (flags[0] & 1) != 0;
  return !text.starts_with("ff") && context.trace != TraceId{} && context.span != SpanId{} &&
         (text.size() == kLength || (version[0] != 0 && text[kLength] == '-'));
}

}  // namespace

SpanId NewSpanId() { return std::bit_cast<SpanId>(Draw() | 1); }

std::optional<Context> Sample(std::optional<std::string_view> traceparent, uint64_t per_million) {
  Context context;
  if (bool sampled = false; traceparent && ParseTraceparent(*traceparent, context, sampled)) {
    return sampled ? std::optional(context) : std::nullopt;
  }
  if (Draw() % kMillion >= per_million) return std::nullopt;
  return Context{.trace = std::bit_cast<TraceId>(std::array{Draw(), Draw() | 1})};
}

void Mark(std::string& envelope, const Context& context) {
  wire::AppendPrefix(envelope, kOriginField, wire::BytesSize(kTraceField, sizeof context));
  wire::AppendBytes(envelope, kTraceField,
                    {reinterpret_cast<const char*>(&context), sizeof context});
}

std::optional<Marked> FindMark(std::string_view envelope) {
  Marked marked;
  for (wire::Field origin; wire::TakeField(envelope, origin);) {
    if (origin.number != kOriginField) continue;
    for (wire::Field field; wire::TakeField(origin.bytes, field);) {
      if (field.number == kRequestField) marked.request = field.value;
      if (field.number == kSessionField && field.bytes.size() == sizeof marked.session) {
        std::memcpy(&marked.session, field.bytes.data(), sizeof marked.session);
      }
      if (field.number == kTraceField && field.bytes.size() == sizeof marked.context) {
        field.bytes.copy(reinterpret_cast<char*>(&marked.context), sizeof marked.context);
      }
    }
  }
  return marked.context.trace == TraceId{} ? std::nullopt : std::optional(marked);
}

}  // namespace bulkhead::trace
