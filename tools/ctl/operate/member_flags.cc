#include "tools/ctl/operate/member_flags.h"

#include <climits>
#include <cstdlib>

#include "shared/base/status.h"

namespace bulkhead::ctl {

void MemberFlags::AddTo(Command& command) {
  command
      .Option("--data-dir", data_dir_,
              "The member's data directory. Default: $ETCD_DATA_DIR, or else the only member that "
              "runs here.")
      .Option("--pid", pid_, "The member's supervisor, in place of --data-dir.")
      .Option("--timeout", timeout_, "How long to wait for the answer.");
}

absl::StatusOr<control::OperatorReply> MemberFlags::Ask(
    const control::OperatorRequest& request) const {
  if (pid_ != 0 && !data_dir_.empty())
    return absl::InvalidArgumentError("give --data-dir or --pid, not both");
  if (pid_ < 0 || pid_ > INT_MAX) return absl::InvalidArgumentError("--pid is not a process id");
  const char* inherited = std::getenv("ETCD_DATA_DIR");  // NOLINT(concurrency-mt-unsafe)
  const std::string data_dir = data_dir_.empty() && inherited != nullptr ? inherited : data_dir_;
  using control::MemberClient;
  if (pid_ == 0 && data_dir.empty()) {
    if (!only_member_.ok()) only_member_ = MemberClient::ForOnlyMember();
    RETURN_IF_ERROR(only_member_.status());
    return only_member_->Ask(request, timeout_);
  }
  const auto member = pid_ != 0 ? MemberClient::ForPid(static_cast<pid_t>(pid_))
                                : MemberClient::ForDataDir(data_dir);
  RETURN_IF_ERROR(member.status());
  return member->Ask(request, timeout_);
}

}  // namespace bulkhead::ctl
