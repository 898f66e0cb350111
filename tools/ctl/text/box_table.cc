#include "tools/ctl/text/box_table.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

namespace bulkhead::ctl {
namespace {

// In UTF-8 characters.
size_t Width(const std::string& text) {
  return static_cast<size_t>(
      std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xC0) != 0x80; }));
}

}  // namespace

std::string BoxTable(const std::vector<std::string>& headings,
                     const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(headings.size());
  for (size_t i = 0; i < widths.size(); ++i) {
    widths[i] = Width(headings[i]);
    for (const auto& row : rows) widths[i] = std::max(widths[i], Width(row[i]));
  }
  std::string out;
  const auto rule = [&](const char* left, const char* middle, const char* right) {
    for (size_t i = 0; i < widths.size(); ++i) {
      out += i == 0 ? left : middle;
      for (size_t column = 0; column < widths[i] + 2; ++column) out += "─";
    }
    absl::StrAppend(&out, right, "\n");
  };
  const auto line = [&](const std::vector<std::string>& cells, bool centred) {
    for (size_t i = 0; i < widths.size(); ++i) {
      const size_t spare = widths[i] - Width(cells[i]);
      const size_t before = centred ? spare / 2 : spare;
      absl::StrAppend(&out, "│ ", std::string(before, ' '), cells[i],
                      std::string(spare - before + 1, ' '));
    }
    out += "│\n";
  };
  rule("┌", "┬", "┐");
  line(headings, /*centred=*/true);
  if (!rows.empty()) rule("├", "┼", "┤");
  for (const auto& row : rows) line(row, /*centred=*/false);
  rule("└", "┴", "┘");
  return out;
}

}  // namespace bulkhead::ctl
