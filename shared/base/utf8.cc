#include "shared/base/utf8.h"

#include <boost/locale/utf.hpp>
#include <cstdint>
#include <cstring>

namespace bulkhead {

bool IsUtf8(std::string_view text) {
  // Most text is ASCII, which this finds many bytes at a time.
  uint64_t bits = 0;
  size_t at = 0;
  for (uint64_t word = 0; text.size() - at >= sizeof word; at += sizeof word, bits |= word)
    std::memcpy(&word, text.data() + at, sizeof word);
  if ((bits & 0x8080'8080'8080'8080) == 0) text.remove_prefix(at);

  namespace utf = boost::locale::utf;
  for (const char* next = text.begin(); next != text.end();) {
    const utf::code_point point = utf::utf_traits<char>::decode(next, text.end());
    if (point == utf::illegal || point == utf::incomplete) return false;
  }
  return true;
}

}  // namespace bulkhead
