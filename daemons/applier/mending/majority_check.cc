#include "daemons/applier/mending/majority_check.h"

#include <utility>

#include "shared/base/log.h"

namespace bulkhead::applier {
namespace {

constexpr Duration kAskPause = std::chrono::milliseconds(250);
constexpr Duration kWarningPause = std::chrono::seconds(30);

}  // namespace

MajorityCheck::MajorityCheck(Host& host, const RaftLink& raft, const StoreDirectory& directory,
                             uint64_t token, std::string reason)
    : host_(host), raft_(raft), directory_(directory), token_(token), reason_(std::move(reason)) {}

void MajorityCheck::OnNote(const notepb::Note& note) {
  if (!note.has_mend_answer() || note.mend_answer().token() != token_) return;
  const absl::Status noted = directory_.WriteMendState({MendState::Stage::kCondemned, reason_});
  host_.Fail(noted.ok() ? absl::UnavailableError("a healthy majority is confirmed, so the applier "
                                                 "starts again in order to rebuild its store")
                        : noted);
}

TimePoint MajorityCheck::Tick(TimePoint now) {
  if (now >= warn_at_) {
    warn_at_ = now + kWarningPause;
    log::Warn("waiting for a healthy majority before rebuilding the store", {{"reason", reason_}});
    if (raft_.role.etcd_minor != 0) {
      log::Warn("in etcd mode that needs a Bulkhead leader, and a majority of Bulkhead members",
                {{"remedy", "use `move-leader`, or else replace this member"}});
    }
  }
  if (now < ask_at_) return ask_at_;
  if (raft_.role.leader != 0 && !raft_.leading()) {
    notepb::Note note;
    note.mutable_mend_question()->set_token(token_);
    raft_.SendNote(raft_.role.leader, note);
  }
  return ask_at_ = now + kAskPause;
}

}  // namespace bulkhead::applier
