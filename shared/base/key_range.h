#pragma once

#include <string>
#include <string_view>

namespace bulkhead {

// The keys in [begin, end). An empty `end` is no bound.
struct KeyRange {
  // From a request's key and range_end.
  static KeyRange Of(std::string_view key, std::string_view range_end);
  static KeyRange WithPrefix(std::string_view prefix);

  bool empty() const { return !end.empty() && begin >= end; }
  bool Contains(std::string_view key) const { return key >= begin && (end.empty() || key < end); }

  std::string begin;
  std::string end;
};

}  // namespace bulkhead
