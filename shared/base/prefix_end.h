#pragma once

#include <string>
#include <string_view>

#include "shared/base/key_range.h"

namespace bulkhead {

// The range_end of a request for every key that begins with `prefix`. If no key comes after them
// all, that is "\0", which etcd's API reads as no end.
inline std::string PrefixEnd(std::string_view prefix) {
  const std::string end = KeyRange::WithPrefix(prefix).end;
  return end.empty() ? std::string(1, '\0') : end;
}

}  // namespace bulkhead
