#include "shared/metrics/table.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <new>

namespace bulkhead::metrics {
namespace {

// A table is a length in bytes, followed by that many bytes of records. A record is this header,
// its cells, and its text, padded to 8 bytes. For a family, the cells are its bounds, and the text
// is its name, help and labels. For a series, the text is the labels' values. Each part of a text
// ends in a zero byte.
struct Record {
  uint32_t family;  // The offset of a series' family, or 0 for a family.
  std::atomic<uint32_t> hidden;
  uint32_t text_bytes;
  uint16_t cell_count;
  Kind kind;

  Cell* cells() { return reinterpret_cast<Cell*>(this + 1); }
  char* text() { return reinterpret_cast<char*>(cells() + cell_count); }
  static size_t Bytes(size_t cell_count, size_t text_bytes) {
    return sizeof(Record) + cell_count * sizeof(Cell) + (text_bytes + 7) / 8 * 8;
  }
};
static_assert(sizeof(Record) == 16);

using Length = std::atomic<uint64_t>;

// Calls `visit` with each whole record and its offset, until that returns false.
template <typename Visit>
size_t Walk(std::span<const char> table, Visit visit) {
  char* const base = const_cast<char*>(table.data());
  const uint64_t length = reinterpret_cast<Length*>(base)->load(std::memory_order_acquire);
  const size_t end = sizeof(Length) + std::min<uint64_t>(length, table.size() - sizeof(Length));
  size_t offset = sizeof(Length);
  while (end - offset >= sizeof(Record)) {
    auto& record = *reinterpret_cast<Record*>(base + offset);
    const size_t bytes = Record::Bytes(record.cell_count, record.text_bytes);
    if (bytes > end - offset || !visit(record, static_cast<uint32_t>(offset))) break;
    offset += bytes;
  }
  return offset;
}

std::string Join(const std::vector<std::string>& parts) {
  std::string text;
  for (const std::string& part : parts) text.append(part).push_back('\0');
  return text;
}

std::vector<std::string> Parts(Record& record) {
  std::vector<std::string> parts =
      absl::StrSplit(absl::string_view(record.text(), record.text_bytes), '\0');
  if (!parts.empty()) parts.pop_back();
  return parts;
}

std::vector<double> Load(Record& record) {
  return {record.cells(), record.cells() + record.cell_count};
}

// Returns null if `values` has the name in another shape, as from a build that is being replaced.
FamilyValues* MergeFamily(Record& record, Values& values) {
  const std::vector<std::string> parts = Parts(record);
  if (parts.size() < 2) return nullptr;
  Description read{record.kind, parts[0], parts[1], {parts.begin() + 2, parts.end()}, Load(record)};
  FamilyValues& family = values[read.name];
  if (family.series.empty()) family.description = read;
  read.help = family.description.help;
  return read == family.description ? &family : nullptr;
}

void MergeSeries(Record& record, bool running, FamilyValues& family) {
  const Kind kind = family.description.kind;
  LabelValues labels = Parts(record);
  if (labels.size() != family.description.labels.size() ||
      record.cell_count != family.description.cell_count()) {
    return;
  }
  std::vector<double> cells = Load(record);
  if (kind == Kind::kSumGauge && !running) cells[0] = 0;
  const auto [merged, is_first] = family.series.try_emplace(std::move(labels), cells);
  if (is_first) return;
  if (kind != Kind::kLastGauge) {
    for (size_t i = 0; i < cells.size(); ++i) merged->second[i] += cells[i];
  } else if (running) {
    merged->second[0] = std::max(merged->second[0], cells[0]);
  }
}

bool IsGauge(Kind kind) { return kind == Kind::kSumGauge || kind == Kind::kLastGauge; }

}  // namespace

void ReadTable(std::span<const char> table, bool running, Values& values) {
  std::map<uint32_t, FamilyValues*> families;  // By offset.
  Walk(table, [&](Record& record, uint32_t offset) {
    if (record.hidden.load(std::memory_order_relaxed) != 0) return true;
    if (record.family == 0) {
      // A dead process's labelled gauges are skipped if another process has the family, because
      // their labels, such as a version, may be out of date.
      const std::vector<std::string> parts = Parts(record);
      const bool superseded = !running && IsGauge(record.kind) && parts.size() > 2 &&
                              values.contains(parts[0]) && !values[parts[0]].series.empty();
      if (!superseded) families[offset] = MergeFamily(record, values);
    } else if (FamilyValues* const family = families[record.family]) {
      MergeSeries(record, running, *family);
    }
    return true;
  });
}

TableWriter::TableWriter(std::span<char> table) : table_(table) {
  const size_t end = Walk(table_, [&](Record& record, uint32_t /*offset*/) {
    if (record.family == 0) return true;
    if (record.kind == Kind::kSumGauge && record.cell_count == 1) record.cells()->store(0);
    if (IsGauge(record.kind) && record.text_bytes > 0) record.hidden = 1;
    return true;
  });
  reinterpret_cast<Length*>(table_.data())->store(end - sizeof(Length));
}

bool TableWriter::Place(const Description& family, const LabelValues& values,
                        internal::Series& series) {
  const std::string text = Join({family.name, family.help}) + Join(family.labels);
  const uint32_t family_offset = FindOrAppend(0, family.kind, text, family.bounds);
  if (family_offset == 0) return false;
  const uint32_t offset = FindOrAppend(family_offset, family.kind, Join(values),
                                       std::vector<double>(family.cell_count()));
  if (offset == 0) return false;
  auto& record = *reinterpret_cast<Record*>(table_.data() + offset);
  series.cells = record.cells();
  series.hidden = &record.hidden;
  return true;
}

uint32_t TableWriter::FindOrAppend(uint32_t family, Kind kind, const std::string& text,
                                   const std::vector<double>& cells) {
  uint32_t found = 0;
  const size_t end = Walk(table_, [&](Record& record, uint32_t offset) {
    if (record.family != family) return true;
    const std::string_view its_text(record.text(), record.text_bytes);
    if (record.kind == kind && record.cell_count == cells.size() && its_text == text &&
        (family != 0 || Load(record) == cells)) {
      found = offset;
      record.hidden = 0;
    } else if (family == 0 && its_text.starts_with({text.c_str(), text.find('\0') + 1})) {
      record.hidden = 1;  // An earlier build gave the name another shape.
    }
    return found == 0 || family == 0;
  });
  if (found != 0) return found;
  const size_t bytes = Record::Bytes(cells.size(), text.size());
  if (bytes > table_.size() - end) return 0;
  auto& record = *new (table_.data() + end) Record{family, 0, static_cast<uint32_t>(text.size()),
                                                   static_cast<uint16_t>(cells.size()), kind};
  for (size_t i = 0; i < cells.size(); ++i) record.cells()[i].store(cells[i]);
  text.copy(record.text(), text.size());
  reinterpret_cast<Length*>(table_.data())
      ->store(end + bytes - sizeof(Length), std::memory_order_release);
  return static_cast<uint32_t>(end);
}

}  // namespace bulkhead::metrics
