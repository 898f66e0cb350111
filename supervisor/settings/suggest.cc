#include "supervisor/settings/suggest.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace bulkhead::supervisor {
namespace {

constexpr size_t kWordBytesMax = 100;

// Without case, punctuation or the variables' prefix, none of which tells two settings apart.
std::string Letters(std::string_view word) {
  std::string letters;
  for (const char c : word.substr(0, kWordBytesMax)) {
    if (absl::ascii_isalnum(c)) letters += absl::ascii_tolower(c);
  }
  return letters.starts_with("etcd") ? letters.substr(4) : letters;
}

size_t EditDistance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t best =
          std::min({row[j] + 1, row[j - 1] + 1, diagonal + (c != b[j - 1] ? 1 : 0)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

std::string Closest(std::string_view word, const std::vector<std::string>& known) {
  const std::string letters = Letters(word);
  const size_t tolerance = letters.size() < 4 ? 0 : std::clamp<size_t>(letters.size() / 4, 2, 4);
  size_t least = tolerance + 1;
  const std::string* closest = nullptr;
  for (const std::string& candidate : known) {
    const std::string other = Letters(candidate);
    size_t distance = EditDistance(letters, other);
    if (letters.size() >= 5 && other.starts_with(letters)) distance = std::min(distance, tolerance);
    if (distance < least) {
      least = distance;
      closest = &candidate;
    }
  }
  return closest == nullptr ? "" : *closest;
}

std::string Suggest(std::string_view word, const std::vector<std::string>& known) {
  const std::string closest = Closest(word, known);
  return closest.empty() ? "" : absl::StrCat("; did you mean ", closest, "?");
}

}  // namespace bulkhead::supervisor
