#include "tools/ctl/offline/spool.h"

#include <google/protobuf/util/delimited_message_util.h>
#include <unistd.h>

#include "shared/base/status.h"
#include "tools/ctl/offline/scratch_dir.h"

namespace bulkhead::ctl {
namespace {

constexpr int kBufferBytes = 64 << 10;
constexpr const char* kCannotWrite = "cannot write a scratch file in $TMPDIR";

}  // namespace

absl::Status Spool::Add(const google::protobuf::MessageLite& message) {
  if (!out_) {
    RETURN_IF_ERROR(OpenScratchFile(file_));
    out_.emplace(file_.get(), kBufferBytes);
  }
  if (google::protobuf::util::SerializeDelimitedToZeroCopyStream(message, &*out_))
    return absl::OkStatus();
  return absl::ErrnoToStatus(out_->GetErrno(), kCannotWrite);
}

bool Spool::Next(google::protobuf::MessageLite& message) {
  if (!in_) {
    if (out_ && !out_->Flush()) status_ = absl::ErrnoToStatus(out_->GetErrno(), kCannotWrite);
    out_.reset();
    if (!file_.valid()) return false;
    lseek(file_.get(), 0, SEEK_SET);
    in_.emplace(file_.get(), kBufferBytes);
  }
  message.Clear();
  bool at_end = false;
  if (status_.ok() &&
      google::protobuf::util::ParseDelimitedFromZeroCopyStream(&message, &*in_, &at_end)) {
    return true;
  }
  if (!at_end || in_->GetErrno() != 0)
    status_.Update(absl::DataLossError("cannot read a scratch file in $TMPDIR"));
  return false;
}

}  // namespace bulkhead::ctl
