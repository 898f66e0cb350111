#pragma once

#include <string>
#include <string_view>

// Base64 with the standard alphabet, for values in JSON. Abseil's codec needs a copy to append,
// and extra passes to refuse the characters that it skips.
namespace bulkhead {

// With padding.
void AppendBase64(std::string_view bytes, std::string& out);

// Replaces `bytes`. `text` has no padding and no white space. Spare bits in its last character are
// ignored, as in Go. Returns false if it is malformed.
[[nodiscard]] bool DecodeBase64(std::string_view text, std::string& bytes);

}  // namespace bulkhead
