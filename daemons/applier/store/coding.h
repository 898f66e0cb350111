#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "shared/base/wire.h"

namespace bulkhead::applier {

inline void AppendBigEndian(std::string& out, uint64_t value, size_t size = 8) {
  char bytes[8];
  for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>(value >> (8 * (size - 1 - i)));
  out.append(bytes, size);
}

// Reads values from the front of a byte string. Once the input runs short or is malformed, ok() is
// false and every read yields zero, so one check at the end is enough.
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  bool ok() const { return ok_; }
  bool empty() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }

  uint64_t Varint() {
    uint64_t value = 0;
    if (wire::TakeVarint(rest_, value)) return value;
    Reject();
    return 0;
  }

  int64_t Signed() { return static_cast<int64_t>(Varint()); }

  std::string_view Bytes(size_t size) {
    if (size > rest_.size()) {
      Reject();
      return {};
    }
    const std::string_view bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return bytes;
  }

  // A varint length, and then that many bytes.
  std::string_view Sized() { return Bytes(Varint()); }

  uint64_t BigEndian(size_t size = 8) {
    uint64_t value = 0;
    for (const char byte : Bytes(size)) value = value << 8 | static_cast<uint8_t>(byte);
    return value;
  }

  // One Protocol Buffers field, which must be a varint or have a length.
  struct Field {
    uint64_t number = 0;
    int64_t integer = 0;
    std::string_view bytes;
  };
  Field NextField() {
    const uint64_t tag = Varint();
    Field field{.number = tag >> 3};
    if ((tag & 7) == 0) {
      field.integer = Signed();
    } else if ((tag & 7) == 2) {
      field.bytes = Sized();
    } else {
      Reject();
    }
    return field;
  }

 private:
  void Reject() {
    ok_ = false;
    rest_ = {};
  }

  std::string_view rest_;
  bool ok_ = true;
};

}  // namespace bulkhead::applier
