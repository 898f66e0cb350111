#include "daemons/raft/core/message.h"

#include <array>

#include "shared/base/wire.h"

namespace bulkhead::raft {
namespace {

constexpr uint32_t kMessagesField = 1;
constexpr uint32_t kKindField = 1;
constexpr uint32_t kFirstNumberField = 2;
constexpr uint32_t kDataField = 11;
constexpr std::array kNumbers = {&Message::term,    &Message::index,    &Message::log_term,
                                 &Message::commit,  &Message::hint,     &Message::id,
                                 &Message::session, &Message::sequence, &Message::flags};
static_assert(kFirstNumberField + kNumbers.size() == kDataField);

size_t NumberSize(uint64_t value) { return value == 0 ? 0 : 1 + wire::VarintSize(value); }

}  // namespace

Lane LaneOf(Kind kind) {
  switch (kind) {
    case Kind::kAppend:
    case Kind::kAppendReply:
    case Kind::kCommit:
    case Kind::kPropose:
    case Kind::kChangeMembership:
    case Kind::kLeaderCall:
    case Kind::kResult:
    case Kind::kSnapshotBegin:
    case Kind::kSnapshotChunk:
    case Kind::kBulkInstances:
    case Kind::kLaneMarker:
      return Lane::kBulk;
    default:
      return Lane::kControl;
  }
}

void AppendToBatch(std::string& batch, const Message& message) {
  const auto kind = static_cast<uint64_t>(message.kind);
  size_t size = NumberSize(kind);
  for (const auto number : kNumbers) size += NumberSize(message.*number);
  if (!message.data.empty()) size += wire::BytesSize(kDataField, message.data.size());

  wire::AppendPrefix(batch, kMessagesField, size);
  wire::AppendNumber(batch, kKindField, kind);
  uint32_t field = kFirstNumberField;
  for (const auto number : kNumbers) wire::AppendNumber(batch, field++, message.*number);
  if (!message.data.empty()) wire::AppendBytes(batch, kDataField, message.data);
}

bool TakeFromBatch(std::string_view& batch, Message& message) {
  wire::Field field;
  if (!wire::TakeField(batch, field)) return false;
  message = {};
  if (field.number != kMessagesField) return true;  // Of no kind, so it is ignored.
  for (std::string_view rest = field.bytes; !rest.empty();) {
    if (!wire::TakeField(rest, field)) return false;
    if (field.number == kKindField) {
      message.kind = static_cast<Kind>(field.value);
    } else if (field.number == kDataField) {
      message.data = field.bytes;
    } else if (field.number >= kFirstNumberField && field.number < kDataField) {
      message.*kNumbers[field.number - kFirstNumberField] = field.value;
    }
  }
  return true;
}

}  // namespace bulkhead::raft
