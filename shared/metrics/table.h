#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shared/metrics/series.h"

// One process's metrics in a block of memory that describes itself. Records are only ever appended,
// so another process, even of another build, can read them at any time with no lock.
namespace bulkhead::metrics {

// Only the pages in use cost memory.
inline constexpr size_t kTableBytes = 1 << 20;

struct Description {
  bool operator==(const Description&) const = default;
  // A histogram has its sum, then a count for each bucket and one for the rest.
  size_t cell_count() const { return kind == Kind::kHistogram ? bounds.size() + 2 : 1; }

  Kind kind{};
  std::string name;
  std::string help;
  std::vector<std::string> labels;
  Buckets bounds;
};

using LabelValues = std::vector<std::string>;

struct FamilyValues {
  Description description;
  std::map<LabelValues, std::vector<double>> series;
};

// By name.
using Values = std::map<std::string, FamilyValues, std::less<>>;

// Merges a table into `values`. Tables of running processes must come first. Damage ends the
// reading of that table.
void ReadTable(std::span<const char> table, bool running, Values& values);

class TableWriter {
 public:
  // Takes over a table that is all zeroes, or whose writer has gone.
  explicit TableWriter(std::span<char> table);

  // Points `series` at its record, which may be a predecessor's. Returns false if there is no room.
  bool Place(const Description& family, const LabelValues& values, internal::Series& series);
  std::span<const char> table() const { return table_; }

 private:
  // Returns the record's offset, or 0.
  uint32_t FindOrAppend(uint32_t family, Kind kind, const std::string& text,
                        const std::vector<double>& cells);

  std::span<char> table_;
};

}  // namespace bulkhead::metrics
