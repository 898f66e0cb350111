#include "tools/ctl/text/user_text.h"

#include <absl/strings/escaping.h>

#include "shared/base/utf8.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {

std::string Printable(std::string_view bytes) {
  const std::string quoted = GoQuote(bytes);
  return quoted.size() == bytes.size() + 2 && !bytes.empty() ? std::string(bytes) : quoted;
}

std::string FitLine(const std::string& lead, const std::string& text) {
  constexpr std::string_view kDots = "...";
  constexpr size_t kWidthMin = 16;
  const size_t columns = Screen().columns;
  const size_t width = std::max(columns - std::min(columns, lead.size()), kWidthMin);
  if (text.size() <= width) return lead + text + '\n';
  const auto is_inside_character = [&](size_t at) { return (text[at] & 0xc0) == 0x80; };
  size_t head = (width - kDots.size()) / 2;
  size_t tail = text.size() - head;
  while (head > 0 && is_inside_character(head)) --head;
  while (is_inside_character(tail)) ++tail;
  return lead + text.substr(0, head) + std::string(kDots) + text.substr(tail) + '\n';
}

void SetBytes(nlohmann::ordered_json& object, const std::string& name, const std::string& bytes) {
  if (IsUtf8(bytes)) {
    object[name] = bytes;
  } else {
    object[name + "_base64"] = absl::Base64Escape(bytes);
  }
}

}  // namespace bulkhead::ctl
