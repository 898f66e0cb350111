// An archive's files, as a damaged disk or a faulty copy might leave them.
// Links: archive

#include <absl/cleanup/cleanup.h>
#include <absl/strings/match.h>

#include <cstdlib>
#include <fstream>

#include "shared/api/parse.h"
#include "shared/archive/catalog.h"
#include "shared/archive/record_file.h"
#include "shared/base/check.h"
#include "tests/fuzz/fuzz.h"

namespace bulkhead::fuzz {
namespace {

using archivepb::Record;

constexpr int kFilesMax = 6;

// Records get sound checksums, so that odd ones reach past them. Then a byte may be changed.
void WriteFile(const disk::Path& dir, Input& input) {
  const archive::FileName name{input.Choice(2) == 1, input.Choice(8), input.Choice(2) == 1};
  const disk::Path path = dir / name.Text();
  archive::RecordWriter file = archive::RecordWriter::Open(path).value();
  for (uint64_t count = input.Choice(16); count > 0; --count) {
    if (Record record; ParseMessage(input.Piece(), record)) CHECK(file.Add(record).ok());
  }
  const uint64_t harm = input.Choice(4);
  const uint64_t offset = input.Choice(file.size());
  if (harm == 1) std::filesystem::resize_file(path, offset);
  if (harm == 2) std::fstream(path).seekp(static_cast<std::streamoff>(offset)).put('\xff');
}

void CheckMoment(const archive::Catalog& catalog, const absl::StatusOr<archive::Moment>& moment) {
  CHECK(moment.ok() || absl::StrContains(moment.status().message(), catalog.dir.string()));
}

void Run(std::string_view bytes) {
  std::string dir = std::filesystem::temp_directory_path() / "bulkhead-fuzz-XXXXXX";
  CHECK(mkdtemp(dir.data()) != nullptr);
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(dir); };
  Input input(bytes);
  for (int i = 0; i < kFilesMax && !input.empty(); ++i) WriteFile(dir, input);

  const auto catalog = archive::Catalog::Read(dir);
  CHECK(catalog.ok() || absl::StrContains(catalog.status().message(), dir));
  if (!catalog.ok()) return;
  for (const archive::Run& run : catalog->runs) {
    for (const auto* files : {&run.bases, &run.logs}) {
      for (const archive::File& file : *files) {
        const absl::Status status =
            file.ForEach([](const Record&, uint64_t) { return absl::OkStatus(); });
        CHECK(status.ok() || absl::StrContains(status.message(), file.name.Text()));
      }
    }
  }
  CheckMoment(*catalog, catalog->Latest());
  for (int64_t each = 0; each < 8; ++each) {
    const auto moment = catalog->AtRevision(each);
    CHECK(!moment.ok() || moment->revision == each);
    CheckMoment(*catalog, moment);
    CheckMoment(*catalog, catalog->AtTime(absl::FromUnixSeconds(each)));
  }
}

archivepb::Mark MarkAt(uint64_t index) {
  archivepb::Mark mark;
  mark.mutable_position()->set_index(index);
  mark.mutable_position()->set_revision(static_cast<int64_t>(index));
  mark.set_unix_micros(static_cast<int64_t>(index) * 1'000'000);
  return mark;
}

void AddLog(Script& script, uint64_t number, bool is_open, archivepb::Summary& summary) {
  Record header;
  header.mutable_header()->set_cluster_id(1);
  header.mutable_header()->set_after(summary.last());
  *header.mutable_header()->mutable_anchor() = summary.anchor();
  *header.mutable_header()->mutable_mark() = MarkAt(summary.last());
  summary = archive::EmptySummary(header.header());
  Record entries;
  for (uint64_t i = 0; i < number; ++i) entries.mutable_entries()->add_entries()->set_payload("p");
  CHECK(archive::Summarise(entries, summary));
  Record mark;
  *mark.mutable_mark() = MarkAt(summary.last());
  CHECK(archive::Summarise(mark, summary));
  Record end;
  *end.mutable_end() = summary;
  script.Number(0).Number(number).Number(is_open ? 1 : 0).Number(4);
  for (const Record& record : {header, entries, mark, end})
    script.Piece(record.SerializeAsString());
  script.Number(0).Number(0);
}

std::vector<std::string> Seeds() {
  Record header;
  header.mutable_header()->set_cluster_id(1);
  *header.mutable_header()->mutable_mark() = MarkAt(1);
  Record chunk;
  chunk.set_chunk("rows");
  Record end;
  end.mutable_end();
  Script script;
  script.Number(1).Number(1).Number(0).Number(3);
  for (const Record& record : {header, chunk, end}) script.Piece(record.SerializeAsString());
  script.Number(0).Number(0);
  archivepb::Summary summary;
  summary.set_last(1);
  for (const uint64_t number : {1, 2, 3}) AddLog(script, number, number == 3, summary);
  return {script};
}

const Target kTarget("archive", Run, Seeds);

}  // namespace
}  // namespace bulkhead::fuzz
