#include "daemons/applier/leader/version_poll.h"

#include <algorithm>

#include "proto/etcd/log_entry.pb.h"
#include "shared/api/versions.h"

namespace bulkhead::applier {

TimePoint VersionPoll::Tick(TimePoint now, bool leading) {
  if (!leading || state_.version().level() >= kClusterLevel ||
      !state_.cluster().IsMember(raft_.role.member_id)) {
    return TimePoint::max();
  }
  if (now < next_round_) return next_round_;
  answered_.clear();
  lowest_ = kClusterLevel;
  notepb::Note note;
  note.mutable_version_question()->set_token(++token_);
  for (const logpb::Member& member : state_.cluster().membership().members()) {
    if (member.id() == raft_.role.member_id) {
      Count(member.id(), kClusterLevel);
    } else {
      raft_.SendNote(member.id(), note);
    }
  }
  return next_round_ = now + interval_;
}

void VersionPoll::OnNote(uint64_t from, const notepb::Note& note) {
  if (note.has_version_question()) {
    notepb::Note answer;
    answer.mutable_version_answer()->set_token(note.version_question().token());
    answer.mutable_version_answer()->set_level(kClusterLevel);
    raft_.SendNote(from, answer);
  } else if (note.has_version_answer() && note.version_answer().token() == token_) {
    Count(from, note.version_answer().level());
  }
}

void VersionPoll::Count(uint64_t member, uint32_t level) {
  if (!answered_.insert(member).second) return;
  lowest_ = std::min(lowest_, level);
  const auto& members = state_.cluster().membership().members();
  const bool all = std::all_of(members.begin(), members.end(), [&](const logpb::Member& each) {
    return answered_.contains(each.id());
  });
  if (!all || lowest_ <= state_.version().level()) return;
  logpb::ClusterVersion version;
  version.set_level(lowest_);
  raft_.Propose(etcdserverpb::InternalRaftRequest::kClusterVersionFieldNumber, version);
}

}  // namespace bulkhead::applier
