#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shared/base/time.h"

// Text as Go reads and writes it, which is how scripts written for etcdctl expect it.
namespace bulkhead::ctl {

// Each byte as \xNN.
std::string HexEscape(std::string_view bytes);
// Go's %q: in double quotes, with escapes for whatever is not printable UTF-8.
std::string GoQuote(std::string_view bytes);
// Takes a string in double quotes or backquotes off the front of `text`.
std::optional<std::string> TakeQuoted(std::string_view& text);
// Splits a line of input at spaces. A word in double quotes has escapes, and one in single quotes
// has none. Fails only for a bad escape.
std::optional<std::vector<std::string>> SplitWords(std::string_view line);

std::string JsonString(std::string_view text);
std::string DurationText(Duration duration);

}  // namespace bulkhead::ctl
