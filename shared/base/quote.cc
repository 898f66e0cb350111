#include "shared/base/quote.h"

#include <absl/strings/escaping.h>

#include "shared/base/status.h"

namespace bulkhead {

std::string Quote(std::string_view text) {
  return '"' + absl::Utf8SafeCHexEscape(ToAbsl(text)) + '"';
}

std::string QuoteAscii(std::string_view bytes) {
  return '"' + absl::CHexEscape(ToAbsl(bytes)) + '"';
}

}  // namespace bulkhead
