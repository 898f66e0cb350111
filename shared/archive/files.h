#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string>

#include "proto/bulkhead/archive.pb.h"
#include "shared/disk/paths.h"

// The two kinds of file in an archive. docs/formats.md describes them.
namespace bulkhead::archive {

using archivepb::Mark;

// If the cluster changed between marks that are further apart, the times between are unknown.
inline constexpr absl::Duration kResolution = absl::Seconds(1);

inline absl::Time TimeOf(const Mark& mark) { return absl::FromUnixMicros(mark.unix_micros()); }
inline uint64_t IndexOf(const Mark& mark) { return mark.position().index(); }
inline int64_t RevisionOf(const Mark& mark) { return mark.position().revision(); }
bool IsUnseen(const Mark& before, const Mark& after);
uint32_t CrcOf(const peerpb::Entries::Entry& entry);

struct FileName {
  // Nothing for a name that Text would not make.
  static std::optional<FileName> Parse(const std::string& text);
  std::string Text() const;

  bool is_base = false;
  uint64_t number = 0;   // A base's index, or a log file's place in the sequence.
  bool is_open = false;  // It is still being written, or its writer was killed.
};

// What a log file holds so far.
archivepb::Summary EmptySummary(const archivepb::Header& header);
// Returns false for a record that cannot come next.
bool Summarise(const archivepb::Record& record, archivepb::Summary& summary);

struct File {
  using Visitor = absl::FunctionRef<absl::Status(const archivepb::Record& record, uint64_t offset)>;

  // Of a closed file it reads only the two ends. An open file counts up to its last sound record.
  static absl::StatusOr<File> Read(const disk::Path& dir, const FileName& name);
  // Checks and visits each record between the header and the end. An error of `visit` ends it.
  absl::Status ForEach(Visitor visit) const;
  disk::Path path() const { return dir / name.Text(); }

  disk::Path dir;
  FileName name;
  archivepb::Header header{};
  archivepb::Summary summary{};  // Of a log file.
  uint64_t bytes = 0;
  // Why an open file's last bytes were left out, if they do not look like a write under way.
  absl::Status damage{};
};

}  // namespace bulkhead::archive
