// WAL records: segments that were damaged after they were written, and forged ones whose checksums
// are right.
// Links: wal forgetful_disk test_support

#include <algorithm>
#include <map>

#include "shared/base/check.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/forgetful_disk/forgetful_disk.h"
#include "tests/unit/wal/rig.h"

namespace bulkhead::fuzz {
namespace {

using wal::Record;
using wal::RecordType;

constexpr wal::LogOptions kOptions{.seed = 1, .segment_bytes_min = 512, .segment_bytes_max = 2048};

enum Part : uint8_t { kDamaged, kForged, kParts };
enum Damage : uint8_t { kOverwrite, kTruncate, kSwap, kDamages };

// All that a log holds.
struct Holdings {
  bool operator==(const Holdings&) const = default;

  std::string state;
  std::vector<std::string> payloads;
};

absl::StatusOr<Holdings> ReadAll(wal::Log& log) {
  Holdings holdings{log.contents().EncodeState()};
  ipcpb::LogState state;
  CHECK(state.ParseFromString(holdings.state) && state.mark_index() <= state.last_index());
  if (state.mark_index() == state.last_index()) return holdings;
  auto cursor = log.Read(state.mark_index() + 1, state.last_index());
  if (!cursor.ok()) return cursor.status();
  for (uint64_t before = state.mark_index(); before < state.last_index(); ++before) {
    const auto entry = cursor->Next();
    if (!entry.ok()) return entry.status();
    CHECK(entry->type == RecordType::kEntry && entry->index == before + 1);
    holdings.payloads.emplace_back(entry->payload);
  }
  return holdings;
}

// The only way to fail is to say that the files are damaged.
absl::StatusOr<Holdings> Recover(test::ForgetfulDisk& disk) {
  wal::ManualBackground background;
  const auto log = wal::Log::Open(disk, background, kOptions);
  absl::StatusOr<Holdings> holdings = log.ok() ? ReadAll(**log) : log.status();
  CHECK(holdings.ok() || absl::IsDataLoss(holdings.status()));
  return holdings;
}

Holdings WriteLog(test::ForgetfulDisk& disk, Input& input) {
  wal::ManualBackground background;
  const auto log = *wal::Log::Open(disk, background, kOptions);
  uint64_t last = 0;
  for (uint64_t count = input.Choice(24); count > 0; --count) {
    last += 1 - input.Choice(std::min<uint64_t>(last, 2) + 1);  // Some replace earlier entries.
    CHECK(log->Add({RecordType::kEntry, last, 1, 0, input.Piece()}).ok());
    if (input.Choice(2) == 0) CHECK(log->Commit().ok());
    background.RunOne();
  }
  CHECK(log->Seal().ok());
  return *ReadAll(*log);
}

// A sealed log comes back whole or not at all.
void RecoverDamaged(Input& input) {
  test::ForgetfulDisk disk(1);
  const Holdings written = WriteLog(disk, input);
  std::map<std::string, std::string> files = disk.Files();
  std::erase_if(files, [](const auto& file) { return !file.first.ends_with(wal::kSegmentSuffix); });
  const auto pick = [&] { return std::next(files.begin(), input.Choice(files.size())); };
  auto& [name, bytes] = *pick();
  const uint64_t damage = input.Choice(kDamages);
  const size_t at = input.Choice(bytes.size());
  // One byte, because losing both the last batch and the seal is what a torn write looks like.
  const std::string_view scribble = input.Piece().substr(0, 1);
  if (damage == kOverwrite) scribble.copy(&bytes[at], scribble.size());
  if (damage == kTruncate) bytes.resize(at);
  if (damage == kSwap) bytes = pick()->second;
  disk.Overwrite(name, bytes);
  const absl::StatusOr<Holdings> recovered = Recover(disk);
  CHECK(!recovered.ok() || *recovered == written);
}

// Whatever is accepted must be readable, and must be the same the next time.
void RecoverForged(Input& input) {
  test::ForgetfulDisk disk(1);
  wal::SegmentHeader header{.sequence = 1 + input.Choice(1000)};
  for (uint64_t segments = 1 + input.Choice(3); segments > 0; --segments, ++header.sequence) {
    header.previous_salt = std::exchange(header.salt, header.salt + (uint64_t{2} << 48));
    header.last_index = input.Number();
    header.last_term = input.Number();
    std::string records;
    std::vector<uint64_t> ends = {sizeof header};
    for (uint64_t count = input.Choice(12); count > 0; --count) {
      const Record record{static_cast<RecordType>(input.Choice(8)),
                          input.Number(),
                          input.Number(),
                          input.Number(),
                          input.Piece(),
                          ends[input.Choice(ends.size())]};
      wal::EncodeRecord(record, header.salt, ends.back(), records);
      ends.push_back(sizeof header + records.size());
    }
    // Each is right but for what the input flips.
    header.prelude_end = ends[std::min<size_t>(3, ends.size() - 1)] ^ input.Number();
    header.previous_end ^= input.Number();
    header.capacity = (ends.back() + 128) ^ input.Number();
    disk.Overwrite(wal::SegmentName(header.sequence),
                   wal::EncodeSegmentHeader(header) + records + std::string(128, '\0'));
    header.previous_end = ends.back();
  }
  const absl::StatusOr<Holdings> first = Recover(disk);
  if (!first.ok()) return;
  const absl::StatusOr<Holdings> second = Recover(disk);
  CHECK(second.ok() && *second == *first);
}

void Run(std::string_view bytes) {
  Input input(bytes);
  if (input.Choice(kParts) == kDamaged) return RecoverDamaged(input);
  RecoverForged(input);
}

void AddSegment(Script& script, uint64_t last_index, std::vector<Record> records) {
  records.insert(records.begin(), {{RecordType::kIdentity, 0, 0, 0, "who"},
                                   {RecordType::kHardState, last_index, 2, 7},
                                   {RecordType::kMark}});
  script.Number(last_index).Number(last_index == 0 ? 0 : 1).Number(records.size());
  for (size_t i = 0; i < records.size(); ++i) {
    const Record& record = records[i];
    script.Number(static_cast<uint64_t>(record.type)).Number(record.index).Number(record.term);
    script.Number(record.extra).Piece(record.payload).Number(i);
  }
  script.Number(0).Number(0).Number(0);
}

std::vector<std::string> Seeds() {
  constexpr RecordType kEntry = RecordType::kEntry;
  std::vector<std::string> seeds;
  for (uint64_t i = 0; i < 6; ++i) {
    Script script = Script().Number(kDamaged).Number(3 * i);
    for (uint64_t n = 0; n < 3 * i; ++n) {
      script.Number(n % 5 == 4 ? 2 : 0).Piece(std::string(5 * n, 'e')).Number(n);
    }
    seeds.push_back(script.Number(i).Number(i).Number(70 * i).Piece("!").Number(1));
  }
  for (const uint64_t reset : {0, 1}) {
    Script script = Script().Number(kForged).Number(1).Number(1);
    AddSegment(script, 0, {{kEntry, 1, 1, 1, "members"}, {kEntry, 2, 1, 0, "b"}, {kEntry, 3, 1}});
    AddSegment(script, 3,
               {{kEntry, 3, 2, 0, "c"},
                {RecordType::kMark, 1, 1, reset, "mark"},
                {kEntry, 2, 2, 0, "d"},
                {RecordType::kSeal}});
    seeds.push_back(script);
  }
  return seeds;
}

const Target kTarget("wal", Run, Seeds);

}  // namespace
}  // namespace bulkhead::fuzz
