#include "daemons/raft/core/entries.h"

#include <algorithm>

#include "shared/base/wire.h"

namespace bulkhead::raft {
namespace {

constexpr uint32_t kEntriesField = 1;
constexpr uint32_t kTermField = 1;
constexpr uint32_t kKindField = 2;
constexpr uint32_t kPayloadField = 3;
constexpr size_t kFramingBytesMax = 32;

}  // namespace

bool TakeEntry(std::string_view& entries, Entry& entry) {
  wire::Field field;
  if (!wire::TakeField(entries, field) || field.number != kEntriesField) return false;
  entry = {};
  for (std::string_view rest = field.bytes; !rest.empty();) {
    if (!wire::TakeField(rest, field)) return false;
    if (field.number == kTermField) entry.term = Term{field.value};
    if (field.number == kKindField) entry.kind = static_cast<EntryKind>(field.value);
    if (field.number == kPayloadField) entry.payload = field.bytes;
  }
  return entry.term != Term{0} && entry.kind <= EntryKind::kMembership;
}

size_t EntryRun::SizeMax(const Entry& entry) { return entry.payload.size() + kFramingBytesMax; }

void EntryRun::Add(const Entry& entry) {
  const auto kind = static_cast<uint64_t>(entry.kind);
  wire::AppendPrefix(bytes_, kEntriesField,
                     1 + wire::VarintSize(Raw(entry.term)) + (kind == 0 ? 0 : 2) +
                         wire::BytesSize(kPayloadField, entry.payload.size()));
  wire::AppendNumber(bytes_, kTermField, Raw(entry.term));
  wire::AppendNumber(bytes_, kKindField, kind);
  wire::AppendBytes(bytes_, kPayloadField, entry.payload);
  ends_.push_back(static_cast<uint32_t>(bytes_.size()));
}

void EntryRun::TruncateFrom(Index first) {
  bytes_.resize(OffsetOf(first));
  ends_.resize(first - first_);
}

Slice EntryRun::Read(Index first, Index last) const {
  last = std::min(last, this->last());
  const size_t begin = OffsetOf(first);
  return {last, std::string_view(bytes_).substr(begin, OffsetOf(last + 1) - begin)};
}

}  // namespace bulkhead::raft
