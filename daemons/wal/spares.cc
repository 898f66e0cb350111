#include "daemons/wal/spares.h"

#include <algorithm>

#include "daemons/wal/format.h"
#include "shared/base/status.h"

namespace bulkhead::wal {
namespace {

// The kernel may cache a large write as one unit, which makes each later commit into it dearer.
constexpr uint64_t kFillBytesPerWrite = 16 << 10;
// A commit may have to queue behind this much.
constexpr uint64_t kFillBytesPerSync = 1 << 20;

absl::Status Fill(Directory& directory, const Spare& spare) {
  const auto file = directory.Create(spare.name);
  RETURN_IF_ERROR(file.status());
  const std::string zeros(kFillBytesPerWrite, '\0');
  for (uint64_t offset = 0; offset < spare.capacity; offset += zeros.size()) {
    if (offset > 0 && offset % kFillBytesPerSync == 0) RETURN_IF_ERROR((*file)->Sync());
    RETURN_IF_ERROR(
        (*file)->Write(offset, std::string_view(zeros).substr(0, spare.capacity - offset)));
  }
  return (*file)->Sync();
}

absl::Status Recycle(Directory& directory, const std::string& name, const Spare& spare) {
  RETURN_IF_ERROR(directory.Rename(name, spare.name));
  // Sync the rename, or a power cut could leave the old segment's name on the new contents.
  return directory.Sync();
}

}  // namespace

absl::StatusOr<Spare> Spares::MakeNow(uint64_t capacity) {
  Spare spare = NewSpare(capacity);
  RETURN_IF_ERROR(Fill(directory_, spare));
  return spare;
}

void Spares::Want(uint64_t capacity) {
  wanted_capacity_ = capacity;
  StartNextJob();
}

std::optional<Spare> Spares::Take() {
  if (ready_.empty()) return std::nullopt;
  Spare spare = std::move(ready_.front());
  ready_.pop_front();
  wanted_capacity_ = 0;
  return spare;
}

void Spares::Retire(uint64_t sequence, uint64_t capacity) {
  retired_.push_back({sequence, capacity});
  StartNextJob();
}

Spare Spares::NewSpare(uint64_t capacity) {
  return {"spare-" + std::to_string(++names_used_).append(kSpareSuffix), capacity};
}

void Spares::StartNextJob() {
  if (busy_ || !status_.ok()) return;
  Directory* directory = &directory_;
  if (!retired_.empty()) {
    const Retired old = retired_.front();
    retired_.pop_front();
    const std::string name = SegmentName(old.sequence);
    if (old.capacity == 0 || ready_.size() >= kReadyMax) {
      Start([directory, name] { return directory->Remove(name); }, std::nullopt);
    } else {
      const Spare spare = NewSpare(old.capacity);
      Start([directory, name, spare] { return Recycle(*directory, name, spare); }, spare);
    }
  } else if (wanted_capacity_ != 0 && ready_.empty()) {
    const Spare spare = NewSpare(wanted_capacity_);
    Start([directory, spare] { return Fill(*directory, spare); }, spare);
  }
}

void Spares::Start(Background::Job job, std::optional<Spare> result) {
  busy_ = true;
  background_.Run(std::move(job), [this, result = std::move(result)](const absl::Status& status) {
    busy_ = false;
    status_ = status;
    if (status.ok() && result) ready_.push_back(*result);
    StartNextJob();
  });
}

}  // namespace bulkhead::wal
