#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace bulkhead::supervisor {

// The entry of `known` that `word` is most likely a misspelling of. Empty if none is close.
std::string Closest(std::string_view word, const std::vector<std::string>& known);
// "; did you mean X?" for the closest entry, or an empty string.
std::string Suggest(std::string_view word, const std::vector<std::string>& known);

}  // namespace bulkhead::supervisor
