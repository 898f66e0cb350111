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

}  // namespace bulkhead::wire
