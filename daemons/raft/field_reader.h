#pragma once

#include <cstdint>
#include <string_view>

// Reads Protocol Buffers' encoding in place, where a generated parser would copy every payload.
namespace bulkhead::raft {

struct WireField {
  uint64_t number = 0;
  uint64_t value = 0;      // Of a varint.
  std::string_view bytes;  // Of any other field.
};

inline bool TakeVarint(std::string_view& in, uint64_t& value) {
  value = 0;
  for (int shift = 0; shift < 64 && !in.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(in.front());
    in.remove_prefix(1);
    value |= static_cast<uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

// Takes the first field off `in`. Returns false if it is malformed.
inline bool TakeField(std::string_view& in, WireField& field) {
  enum WireType { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };
  uint64_t tag = 0;
  if (!TakeVarint(in, tag)) return false;
  field = {.number = tag >> 3};
  uint64_t size = 0;
  switch (tag & 7) {
    case kVarint:
      return TakeVarint(in, field.value);
    case kFixed64:
      size = 8;
      break;
    case kFixed32:
      size = 4;
      break;
    case kBytes:
      if (!TakeVarint(in, size)) return false;
      break;
    default:
      return false;
  }
  if (size > in.size()) return false;
  field.bytes = in.substr(0, size);
  in.remove_prefix(size);
  return true;
}

}  // namespace bulkhead::raft
