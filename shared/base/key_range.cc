#include "shared/base/key_range.h"

#include <cstdint>

namespace bulkhead {

KeyRange KeyRange::Of(std::string_view key, std::string_view range_end) {
  KeyRange range{.begin = std::string(key)};
  if (range_end.empty()) {
    range.end = range.begin + '\0';
  } else if (range_end != std::string_view("\0", 1)) {
    range.end = range_end;
  }
  return range;
}

KeyRange KeyRange::WithPrefix(std::string_view prefix) {
  KeyRange range{std::string(prefix), std::string(prefix)};
  while (!range.end.empty() && range.end.back() == '\xff') range.end.pop_back();
  if (!range.end.empty()) {
    range.end.back() = static_cast<char>(static_cast<uint8_t>(range.end.back()) + 1);
  }
  return range;
}

}  // namespace bulkhead
