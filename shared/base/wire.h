#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

// Protocol Buffers' encoding, for the hot paths that wrap bytes which are already encoded.
namespace bulkhead::wire {

inline size_t VarintSize(uint64_t value) { return (std::bit_width(value | 1) + 6) / 7; }

inline void AppendVarint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

// Leaves out a zero, as proto3 does.
inline void AppendNumber(std::string& out, uint32_t field, uint64_t value) {
  if (value == 0) return;
  AppendVarint(out, field << 3);
  AppendVarint(out, value);
}

// Opens a message, string or bytes field; the caller appends its `size` bytes.
inline void AppendPrefix(std::string& out, uint32_t field, size_t size) {
  AppendVarint(out, field << 3 | 2);
  AppendVarint(out, size);
}

inline void AppendBytes(std::string& out, uint32_t field, std::string_view bytes) {
  AppendPrefix(out, field, bytes.size());
  out.append(bytes);
}

// What AppendBytes adds for `size` bytes.
inline size_t BytesSize(uint32_t field, size_t size) {
  return VarintSize(field << 3) + VarintSize(size) + size;
}

// Reading in place, where a generated parser would copy every payload.
struct Field {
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
inline bool TakeField(std::string_view& in, Field& field) {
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

}  // namespace bulkhead::wire
