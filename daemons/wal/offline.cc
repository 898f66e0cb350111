#include "daemons/wal/offline.h"

#include <fcntl.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/util/delimited_message_util.h>

#include <utility>

#include "daemons/wal/log.h"
#include "daemons/wal/offline_inspect.h"
#include "daemons/wal/posix_directory.h"
#include "proto/bulkhead/offline.pb.h"
#include "shared/base/fd.h"
#include "shared/base/random.h"
#include "shared/base/status.h"
#include "shared/ipc/messages.h"

namespace bulkhead::wal {
namespace {

using offlinepb::LogRecord;

// Runs the background jobs on the calling thread, between records, since an import has no latency
// to protect.
class DeferredBackground : public Background {
 public:
  void Run(Job job, Done done) override {
    pending_ = [job = std::move(job), done = std::move(done)] { done(job()); };
  }

  void CatchUp() {
    while (pending_) std::exchange(pending_, nullptr)();
  }

 private:
  std::function<void()> pending_;
};

Record ToRecord(const LogRecord& record) {
  if (record.has_identity()) return {.type = RecordType::kIdentity, .payload = record.identity()};
  if (record.has_hard_state()) {
    const LogRecord::HardState& state = record.hard_state();
    return {RecordType::kHardState, state.commit(), state.term(), state.vote()};
  }
  if (record.has_mark()) {
    const LogRecord::Entry& mark = record.mark();
    return {RecordType::kMark, mark.index(), mark.term(), /*extra=*/1, mark.payload()};
  }
  const LogRecord::Entry& entry = record.entry();
  const auto kind = entry.is_membership() ? ipc::EntryKind::kMembership : ipc::EntryKind::kNormal;
  return {RecordType::kEntry, entry.index(), entry.term(), static_cast<uint64_t>(kind),
          entry.payload()};
}

absl::Status Import(offline::Job& job) {
  const std::string& path = job.Text("records");
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return ErrnoError("cannot open " + path);
  google::protobuf::io::FileInputStream input(file.get());

  const auto directory = OpenPosixDirectory(job.directory(), Durability::kSynced);
  RETURN_IF_ERROR(directory.status());
  const auto names = (*directory)->List();
  RETURN_IF_ERROR(names.status());
  for (const std::string& name : *names) {
    if (ParseSegmentName(name)) return absl::AlreadyExistsError(job.directory() + " has a log");
  }
  DeferredBackground background;
  const auto log = Log::Open(**directory, background, {.seed = RandomId()});
  RETURN_IF_ERROR(log.status());
  for (LogRecord record; !record.has_identity();) {
    record.Clear();
    if (!google::protobuf::util::ParseDelimitedFromZeroCopyStream(&record, &input, nullptr)) {
      return absl::DataLossError(path + " is malformed or cut short");
    }
    RETURN_IF_ERROR((*log)->Add(ToRecord(record)));
    background.CatchUp();
    RETURN_IF_ERROR((*log)->background_status());
  }
  return (*log)->Seal();
}

}  // namespace

offline::Commands OfflineCommands() {
  return {
      {"dump", DumpCommand},
      {"export", ExportCommand},
      {"import", Import},
      {"verify", VerifyCommand},
  };
}

}  // namespace bulkhead::wal
