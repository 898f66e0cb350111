#include "daemons/applier/mending/mender.h"

#include <algorithm>
#include <memory>

#include "daemons/applier/mending/rules.h"
#include "shared/base/log.h"

namespace bulkhead::applier {
namespace {

using Stage = MendState::Stage;

constexpr Duration kReportPause = std::chrono::milliseconds(500);
// Soon enough for the metric to show that an operator has removed the folder.
constexpr Duration kSetAsidePause = std::chrono::seconds(10);

}  // namespace

absl::Status Mender::Prepare() {
  MendState state = directory_.ReadMendState();
  if (state.stage == Stage::kDamaged) {
    if (mending::ObjectionOf(config_, directory_).empty()) return absl::DataLossError(state.reason);
    RETURN_IF_ERROR(directory_.WriteMendState({}));
  }
  // The operator has since asked to keep the store, and it is still in place.
  if (state.stage == Stage::kCondemned && (!config_.mend_store || config_.force_new_cluster) &&
      !directory_.HoldsSetAside(mending::kProbation)) {
    state = {};
    RETURN_IF_ERROR(directory_.WriteMendState(state));
  }
  if (state.stage == Stage::kRebuilding) {
    log::Warn("still rebuilding the store", {{"old-store", config_.store_dir + "/set-aside"}});
  }
  if (state.stage == Stage::kCondemned) {
    RETURN_IF_ERROR(directory_.SetAside(state.reason));
    state.stage = Stage::kRebuilding;
    RETURN_IF_ERROR(directory_.WriteMendState(state));
    log::Warn("set the store aside, and rebuilding it",
              {{"reason", state.reason}, {"kept-in", config_.store_dir + "/set-aside"}});
  }
  rebuilding_ = catching_up_ = state.stage == Stage::kRebuilding;
  const bool holds = directory_.HoldsSetAside(mending::kProbation);
  mending::holds_set_aside.Set(holds);
  if (holds) set_aside_due_ = host_.Now() + kSetAsidePause;
  return absl::OkStatus();
}

void Mender::OnNote(uint64_t from, const notepb::Note& note) {
  if (check_ && digest_.diverged()) check_->OnNote(note);
  if (note.has_mended() && raft_.leading() && cluster_.HasAlarm(etcdserverpb::CORRUPT, from))
    raft_.SetCorruptAlarm(from, false);
}

TimePoint Mender::Tick(TimePoint now, bool caught_up) {
  if (caught_up) catching_up_ = false;
  if (now >= set_aside_due_) CheckSetAside(now);
  const TimePoint due = std::min(TickDivergence(now), TickRebuild(now));
  mending::in_progress.Set(check_ || (rebuilding_ && !gave_up_));
  return std::min(due, set_aside_due_);
}

TimePoint Mender::TickDivergence(TimePoint now) {
  if (!digest_.diverged() || raft_.role.member_id == 0) {
    check_.reset();
    return TimePoint::max();
  }
  if (!check_ && !gave_up_) {
    std::string objection = mending::ObjectionOf(raft_.role);
    if (objection.empty()) objection = mending::ObjectionOf(config_, directory_);
    gave_up_ = !objection.empty();
    if (gave_up_) {
      log::Error(
          "the member will not rebuild its store, and stays out of service",
          {{"reason", objection},
           {"remedy", "stop it, remove member/store from its data directory, and start it"}});
    } else {
      check_.emplace(host_, raft_, directory_, session_, "its data differs from the majority's");
    }
  }
  return check_ ? check_->Tick(now) : TimePoint::max();
}

TimePoint Mender::TickRebuild(TimePoint now) {
  if (!rebuilding_ || catching_up_ || !digest_.has_matched()) return TimePoint::max();
  if (now < report_at_) return report_at_;
  if (cluster_.HasAlarm(etcdserverpb::CORRUPT, raft_.role.member_id)) {
    notepb::Note note;
    note.mutable_mended();
    if (raft_.leading()) {
      OnNote(raft_.role.member_id, note);
    } else if (raft_.role.leader != 0) {
      raft_.SendNote(raft_.role.leader, note);
    }
    return report_at_ = now + kReportPause;
  }
  if (const absl::Status status = directory_.WriteMendState({}); !status.ok()) host_.Fail(status);
  rebuilding_ = false;
  log::Info("rebuilt the store, which matches the majority's");
  return TimePoint::max();
}

// In the background, since it may have a whole store to remove.
void Mender::CheckSetAside(TimePoint now) {
  set_aside_due_ = TimePoint::max();
  const auto holds = std::make_shared<bool>();
  host_.Run(
      Lane::kReclaim,
      [&directory = directory_, holds] { *holds = directory.HoldsSetAside(mending::kProbation); },
      [this, holds, now] {
        mending::holds_set_aside.Set(*holds);
        if (*holds) set_aside_due_ = now + kSetAsidePause;
        if (!*holds) gave_up_ = false;
      });
}

}  // namespace bulkhead::applier
