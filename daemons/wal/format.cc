#include "daemons/wal/format.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <xxhash.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "shared/base/check.h"

namespace bulkhead::wal {
namespace {

constexpr uint64_t kMagic = 0x4c4157'4b4c5542;  // "BULKWAL\0"
constexpr size_t kSequenceDigits = 16;

template <typename T>
T Load(const char* bytes) {
  T value;
  std::memcpy(static_cast<void*>(&value), bytes, sizeof value);
  return value;
}

template <typename T>
std::string_view BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

uint64_t HeaderChecksum(const SegmentHeader& header) {
  return XXH3_64bits(&header, offsetof(SegmentHeader, checksum));
}

uint64_t RecordChecksum(std::string_view record, uint64_t salt, uint64_t offset) {
  record.remove_prefix(sizeof(RecordHeader::checksum));
  return XXH3_64bits_withSeed(record.data(), record.size(), salt + offset);
}

// Never zero, which is what a fresh segment is filled with.
uint16_t Tag(uint64_t salt) { return static_cast<uint16_t>(salt >> 48 | 1); }

}  // namespace

std::string SegmentName(uint64_t sequence) {
  return absl::StrCat(absl::Hex(sequence, absl::kZeroPad16)).append(kSegmentSuffix);
}

std::optional<uint64_t> ParseSegmentName(const std::string& name) {
  uint64_t sequence = 0;
  if (!absl::SimpleHexAtoi(name.substr(0, kSequenceDigits), &sequence)) return std::nullopt;
  if (SegmentName(sequence) != name) return std::nullopt;
  return sequence;
}

std::string EncodeSegmentHeader(SegmentHeader header) {
  header.magic = kMagic;
  header.version = kFormatVersion;
  header.checksum = HeaderChecksum(header);
  return std::string(BytesOf(header));
}

absl::StatusOr<SegmentHeader> DecodeSegmentHeader(std::string_view bytes) {
  CHECK(bytes.size() == sizeof(SegmentHeader));
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is checked above.
  const auto header = Load<SegmentHeader>(bytes.data());
  if (header.magic != kMagic) return absl::DataLossError("this is not a log segment");
  if (header.version != kFormatVersion) {
    return absl::DataLossError(absl::StrCat("the format version is ", header.version,
                                            ", and this program reads ", kFormatVersion));
  }
  if (header.checksum != HeaderChecksum(header)) {
    return absl::DataLossError("the header's checksum is wrong");
  }
  return header;
}

void EncodeRecord(const Record& record, uint64_t salt, uint64_t offset, std::string& out) {
  CHECK(record.payload.size() <= kPayloadBytesMax);
  const RecordHeader header{.type = static_cast<uint8_t>(record.type),
                            .tag = Tag(salt),
                            .payload_bytes = static_cast<uint32_t>(record.payload.size()),
                            .synced = record.synced,
                            .index = record.index,
                            .term = record.term,
                            .extra = record.extra};
  const size_t start = out.size();
  out.append(BytesOf(header)).append(record.payload);
  const uint64_t checksum = RecordChecksum(std::string_view(out).substr(start), salt, offset);
  std::memcpy(out.data() + start, &checksum, sizeof checksum);
}

size_t SkipToTag(std::string_view bytes, uint64_t salt) {
  const uint16_t tag = Tag(salt);
  return std::min(bytes.substr(offsetof(RecordHeader, tag)).find(BytesOf(tag)),
                  bytes.size() - sizeof(RecordHeader));
}

std::optional<uint64_t> PlausibleRecordBytes(const char* header, uint64_t salt, uint64_t offset) {
  if (Load<uint16_t>(header + offsetof(RecordHeader, tag)) != Tag(salt)) return std::nullopt;
  const auto fields = Load<RecordHeader>(header);
  if (fields.reserved != 0 || fields.synced > offset) return std::nullopt;
  return sizeof fields + fields.payload_bytes;
}

std::optional<Record> DecodeRecord(std::string_view bytes, uint64_t salt, uint64_t offset) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a record holds its header.
  const auto header = Load<RecordHeader>(bytes.data());
  if (header.checksum != RecordChecksum(bytes, salt, offset)) return std::nullopt;
  return Record{.type = static_cast<RecordType>(header.type),
                .index = header.index,
                .term = header.term,
                .extra = header.extra,
                .payload = bytes.substr(sizeof header),
                .synced = header.synced};
}

}  // namespace bulkhead::wal
