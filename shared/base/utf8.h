#pragma once

#include <string_view>

namespace bulkhead {

bool IsUtf8(std::string_view text);

}  // namespace bulkhead
