#include "shared/metrics/metrics.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "shared/base/check.h"
#include "shared/base/utf8.h"
#include "shared/metrics/table.h"

namespace bulkhead::metrics {
namespace internal {

struct FamilyState {
  Description description;
  std::map<LabelValues, Series> series;
};

}  // namespace internal
namespace {

using internal::FamilyState;
using internal::Series;

// Series that do not fit in the table write to spare cells, which are never read.
constexpr size_t kSpareCells = 64;

std::span<char> MapPrivateTable() {
  void* const memory =
      mmap(nullptr, kTableBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  return {static_cast<char*>(memory), kTableBytes};
}

struct Registry {
  void Place(const FamilyState& family, const LabelValues& values, Series& series) {
    series.bounds = family.description.bounds;
    if (writer.Place(family.description, values, series)) return;
    series.cells = spare_cells;
    series.hidden = &spare_hidden;
  }

  std::mutex mutex;
  TableWriter writer{MapPrivateTable()};
  std::map<std::string, FamilyState, std::less<>> families;
  Cell spare_cells[kSpareCells];
  std::atomic<uint32_t> spare_hidden;
};

Registry& TheRegistry() {
  static Registry& registry = *new Registry;  // Threads may count while the process exits.
  return registry;
}

// The exposition format is UTF-8, and a table's texts end in a zero byte.
std::string CleanLabel(std::string_view value) {
  std::string clean(value.substr(0, kLabelBytesMax));
  const bool valid = IsUtf8(clean);
  std::replace_if(
      clean.begin(), clean.end(),
      [valid](unsigned char byte) { return byte == 0 || (!valid && byte >= 0x80); }, '?');
  return clean;
}

}  // namespace

Buckets Doubling(double first, int count) {
  Buckets buckets;
  for (int i = 0; i < count; ++i) buckets.push_back(std::ldexp(first, i));
  return buckets;
}

FamilyState& internal::Declare(Kind kind, std::string_view name, std::string_view help,
                               std::initializer_list<std::string_view> labels,
                               const Buckets& buckets) {
  const Description description{
      kind, std::string(name), std::string(help), {labels.begin(), labels.end()}, buckets};
  CHECK(description.cell_count() <= kSpareCells);
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  FamilyState& family =
      registry.families.try_emplace(description.name, FamilyState{description, {}}).first->second;
  CHECK(family.description == description);
  return family;
}

Series& internal::Find(FamilyState& family, std::initializer_list<std::string_view> values) {
  CHECK(values.size() == family.description.labels.size());
  LabelValues key;
  for (const std::string_view value : values) key.push_back(CleanLabel(value));
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  if (family.series.size() >= kSeriesPerFamilyMax && !family.series.contains(key)) {
    key.assign(key.size(), "other");
  }
  const auto [found, is_new] = family.series.try_emplace(std::move(key));
  if (is_new) registry.Place(family, found->first, found->second);
  found->second.hidden->store(0, std::memory_order_relaxed);
  return found->second;
}

void internal::HideAll(FamilyState& family) {
  const std::lock_guard lock(TheRegistry().mutex);
  for (auto& [values, series] : family.series) series.hidden->store(1, std::memory_order_relaxed);
}

void MoveTo(std::span<char> table) {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  registry.writer = TableWriter(table);
  for (auto& [name, family] : registry.families) {
    for (auto& [values, series] : family.series) {
      const Series before = series;
      registry.Place(family, values, series);
      series.hidden->store(*before.hidden);
      if (family.description.kind == Kind::kLastGauge) {
        if (*before.cells != 0) series.cells->store(*before.cells);
        continue;
      }
      for (size_t i = 0; i < family.description.cell_count(); ++i) {
        series.cells[i].fetch_add(before.cells[i]);
      }
    }
  }
}

std::span<const char> OwnTable() {
  const std::lock_guard lock(TheRegistry().mutex);
  return TheRegistry().writer.table();
}

}  // namespace bulkhead::metrics
