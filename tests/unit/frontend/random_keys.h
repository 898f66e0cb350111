#pragma once

#include <random>
#include <string>

// Few and short keys, so that random ranges often meet.
namespace bulkhead::frontend {

using Random = std::mt19937_64;

inline std::string RandomKey(Random& random) {
  std::string key(1 + random() % 2, '\0');
  for (char& c : key) c = "\0ab\xff"[random() % 4];
  return key;
}

// Empty, "\0", or above `key`.
inline std::string RandomEnd(Random& random, const std::string& key) {
  const std::string end = RandomKey(random);
  return end > key ? end : std::string(random() % 2, '\0');
}

inline bool Covers(const std::string& begin, const std::string& end, const std::string& key) {
  return end.empty() ? key == begin : key >= begin && (end == std::string(1, '\0') || key < end);
}

}  // namespace bulkhead::frontend
