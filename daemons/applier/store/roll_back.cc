#include "daemons/applier/store/roll_back.h"

#include "daemons/applier/store/change_writer.h"
#include "daemons/applier/store/view.h"
#include "shared/base/log.h"

namespace bulkhead::applier {
namespace {

constexpr size_t kBatchBytes = 256 << 10;

}  // namespace

absl::Status RollBack(const std::shared_ptr<Database>& database, int64_t revision) {
  KeyRange range;
  AppendPosition(range.begin, Position::After(revision));
  TableCursor rows(*database, Table::kChanges, std::move(range), {.fill_cache = false});
  if (!rows.Last()) return absl::OkStatus();
  log::Info("taking back an entry that was half applied", {{"revision", revision + 1}});

  const View view(database, Position::After(revision), /*pinned=*/false);
  ValueReader earlier(view);
  ChangeWriter writer;
  Batch batch(*database);
  for (; rows.valid(); rows.Previous()) {
    const std::optional<Position> position = DecodePosition(rows.key());
    Change change;
    database->Verify(position && change.Decode(rows.value()), Table::kChanges);
    const bool replaced = change.replaced.revision != 0;
    writer.Undo(batch, *position, change, replaced ? &earlier.ReadPut(change.replaced) : nullptr);
    if (batch.bytes() < kBatchBytes) continue;
    RETURN_IF_ERROR(database->Write(batch));
    batch.Clear();
  }
  return database->Write(batch);
}

}  // namespace bulkhead::applier
