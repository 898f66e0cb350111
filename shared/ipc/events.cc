#include "shared/ipc/events.h"

#include <cstring>

#include "shared/base/wire.h"

namespace bulkhead::ipc {
namespace {

// Followed by the key, the event, and the event's prev_kv field.
struct Prefix {
  int64_t revision;
  uint32_t is_delete;
  uint32_t key_size;
  uint32_t plain_size;
  uint32_t prev_size;
};

// mvccpb.Event.
constexpr uint32_t kTypeField = 1;
constexpr uint32_t kKvField = 2;
constexpr uint32_t kPrevKvField = 3;
constexpr size_t kTypeFieldSize = 2;

}  // namespace

void AppendEvent(std::string& out, int64_t revision, bool is_delete, std::string_view key,
                 std::string_view kv, std::string_view prev_kv) {
  const size_t plain_size = (is_delete ? kTypeFieldSize : 0) + wire::BytesSize(kKvField, kv.size());
  const size_t prev_size = prev_kv.empty() ? 0 : wire::BytesSize(kPrevKvField, prev_kv.size());
  const Prefix prefix{revision, is_delete, static_cast<uint32_t>(key.size()),
                      static_cast<uint32_t>(plain_size), static_cast<uint32_t>(prev_size)};
  out.append(reinterpret_cast<const char*>(&prefix), sizeof prefix);
  out.append(key);
  wire::AppendNumber(out, kTypeField, prefix.is_delete);
  wire::AppendBytes(out, kKvField, kv);
  if (!prev_kv.empty()) wire::AppendBytes(out, kPrevKvField, prev_kv);
}

std::optional<Event> TakeEvent(std::string_view& events) {
  Prefix prefix{};
  if (events.size() < sizeof prefix) return std::nullopt;
  std::memcpy(&prefix, events.data(), sizeof prefix);
  const std::string_view body = events.substr(sizeof prefix);
  const size_t event_size = size_t{prefix.plain_size} + prefix.prev_size;
  if (body.size() < prefix.key_size + event_size) return std::nullopt;
  events = body.substr(prefix.key_size + event_size);
  return Event{.revision = prefix.revision,
               .is_delete = prefix.is_delete != 0,
               .key = body.substr(0, prefix.key_size),
               .plain = body.substr(prefix.key_size, prefix.plain_size),
               .with_prev_kv = body.substr(prefix.key_size, event_size)};
}

}  // namespace bulkhead::ipc
