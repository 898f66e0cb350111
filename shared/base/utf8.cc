#include "shared/base/utf8.h"

#include <boost/locale/utf.hpp>

namespace bulkhead {

bool IsUtf8(std::string_view text) {
  namespace utf = boost::locale::utf;
  for (const char* next = text.begin(); next != text.end();) {
    const utf::code_point point = utf::utf_traits<char>::decode(next, text.end());
    if (point == utf::illegal || point == utf::incomplete) return false;
  }
  return true;
}

}  // namespace bulkhead
