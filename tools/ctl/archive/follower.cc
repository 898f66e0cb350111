#include "tools/ctl/archive/follower.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "shared/base/log.h"
#include "tools/ctl/archive/bases.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/exit.h"

namespace bulkhead::ctl {
namespace {

using archive::IndexOf;
using archive::Mark;
using archive::TimeOf;
using operationspb::Position;
using operationspb::ReadLogResponse;

// A member that is frozen or cut off costs this much lag.
constexpr Duration kPositionTimeout = std::chrono::seconds(2);
constexpr Duration kReadTimeout = std::chrono::seconds(30);
// How often a cluster that does not change is marked.
constexpr absl::Duration kIdleMarkPause = absl::Milliseconds(500);
// A run begins so far back, in order to have an entry by which to know its history.
constexpr uint64_t kLeadIn = 8;

bool IsSame(const Position& a, const Position& b) {
  const bool has_digests = a.digest_scheme() == b.digest_scheme() &&
                           a.digest_start() == b.digest_start() && a.digest_start() != 0;
  return a.term() == b.term() && a.revision() == b.revision() &&
         (!has_digests || a.digest() == b.digest());
}

bool CanFollow(const Position& position, const Position& seen) {
  return position.index() == seen.index() ? IsSame(position, seen)
                                          : position.revision() >= seen.revision();
}

// A read begins just before the anchor, so as to compare that.
uint64_t OverlapOf(const archivepb::Summary& end) {
  return end.anchor().index() != 0 ? end.anchor().index() - 1 : end.last();
}

}  // namespace

Follower::Follower(Client& client, LogWriter& log, Holds& holds, uint64_t cluster_id,
                   std::optional<Mark> newest, Duration close_every)
    : client_(client),
      log_(log),
      holds_(holds),
      cluster_id_(cluster_id),
      close_every_(close_every),
      newest_(std::move(newest)) {}

Follower::Step Follower::Advance() {
  Mark mark;
  const absl::Status status = Poll(mark);
  if (fatal_.ok()) CloseIfDue().IgnoreError();
  if (!fatal_.ok()) return {.fatal = fatal_};
  if (status.ok()) return {.reached = mark};
  has_compared_ = false;
  return {.failure = NeedingBulkhead(status)};
}

absl::Status Follower::Poll(Mark& mark) {
  std::string cause;
  const auto response = client_.Ask<operationspb::PositionResponse>(
      rpc::kPosition, operationspb::PositionRequest(),
      {.timeout = kPositionTimeout, .cancelled = StopRequested, .cause = &cause});
  if (!response.ok()) {
    if (!absl::IsDeadlineExceeded(response.status())) client_.PreferNextEndpoint();
    return cause.empty() ? response.status() : absl::UnavailableError(cause);
  }
  const Position& position = response->position();
  mark = MarkNow(position);
  // The clock may have been set back.
  if (newest_) mark.set_unix_micros(std::max(mark.unix_micros(), newest_->unix_micros()));
  RETURN_IF_ERROR(CheckCluster(response->header().cluster_id()));
  RETURN_IF_ERROR(CheckHistory(position));
  if (!log_.has_run()) RETURN_IF_ERROR(BeginRun(position));
  if (newest_ && !CanFollow(position, newest_->position())) RETURN_IF_ERROR(StartOver(position));

  const Mark& written = log_.end().last_mark();
  const bool is_idle = log_.end().has_last_mark() && IndexOf(written) == position.index();
  if (is_idle && has_compared_ && TimeOf(mark) - TimeOf(written) < kIdleMarkPause) {
    newest_ = mark;
    return absl::OkStatus();
  }
  // The last mark that was not worth writing now says how long the cluster stayed as it was.
  if (!is_idle && newest_ && IndexOf(*newest_) == log_.end().last() &&
      TimeOf(*newest_) > TimeOf(written)) {
    RETURN_IF_ERROR(WriteMark(*newest_));
  }
  RETURN_IF_ERROR(CopyUpTo(position));
  has_compared_ = true;
  RETURN_IF_ERROR(WriteMark(mark));
  RETURN_IF_ERROR(Fatal(log_.Sync()));
  newest_ = mark;
  holds_.KeepAfter(OverlapOf(log_.end()));
  return absl::OkStatus();
}

// The position is a linearizable read, so in one history it never goes back.
absl::Status Follower::CheckHistory(const Position& position) {
  const uint64_t last = std::max(log_.end().last(), newest_ ? IndexOf(*newest_) : 0);
  if (position.index() >= last && position.term() >= log_.end().last_term())
    return absl::OkStatus();
  return OtherHistory(absl::StrCat("it is at entry ", position.index(), " of term ",
                                   position.term(), ", and the archive at entry ", last,
                                   " of term ", log_.end().last_term()));
}

// For when the logs cannot be compared. A cluster that was wiped keeps no voter's log, and one that
// was forced keeps no majority of them.
absl::Status Follower::CheckVoters(const ReadLogResponse& response) {
  const auto& known = log_.voter_instances();
  const auto kept = std::ranges::count_if(known, [&](uint64_t instance) {
    return std::ranges::count(response.voter_instances(), instance) != 0;
  });
  if (known.empty() || kept > known.size() / 2) return absl::OkStatus();
  return OtherHistory("its log no longer reaches the archive's, and most of its members are new");
}

// Two states disagree. If the logs are the same, one came from a member whose data had diverged,
// and so may the last base.
absl::Status Follower::StartOver(const Position& position) {
  has_compared_ = false;
  RETURN_IF_ERROR(CopyUpTo(position));
  Warn(absl::StrCat("members disagree on the state at entry ", position.index(),
                    ", so the archive goes on from a new base"));
  RETURN_IF_ERROR(BeginRun(position));
  newest_.reset();
  return absl::OkStatus();
}

absl::Status Follower::CopyUpTo(const Position& position) {
  for (uint64_t after = OverlapOf(log_.end());
       log_.end().last() < position.index() || (!has_compared_ && after < log_.end().last());) {
    ASSIGN_OR_RETURN(response, ReadLog(after, position.index()));
    const archivepb::Summary& end = log_.end();
    if (response.cut() > after) {
      RETURN_IF_ERROR(CheckVoters(response));
      if (response.cut() > end.last()) return OnCut(position);
    }
    cut_answers_ = 0;
    if (response.cut() > after) {
      after = end.last();
      continue;
    }
    auto& entries = *response.mutable_entries()->mutable_entries();
    if (entries.empty()) return absl::UnavailableError("a member has fallen behind the cluster");
    const int known = static_cast<int>(std::min<uint64_t>(end.last() - after, entries.size()));
    const uint64_t last_term = known == 0 ? response.after_term() : entries[known - 1].term();
    if ((after + 1 == end.anchor().index() && archive::CrcOf(entries[0]) != end.anchor().crc()) ||
        (after + known == end.last() && last_term != end.last_term())) {
      return OtherHistory(absl::StrCat("its log differs from the archive's by entry ", end.last()));
    }
    log_.voter_instances() = response.voter_instances();
    entries.DeleteSubrange(0, known);
    archivepb::Record record;
    record.mutable_entries()->Swap(response.mutable_entries());
    if (!record.entries().entries().empty()) RETURN_IF_ERROR(Fatal(log_.Add(record)));
    RETURN_IF_ERROR(CloseIfDue());
    after = log_.end().last();
  }
  return absl::OkStatus();
}

// Another member may still have the entries.
absl::Status Follower::OnCut(const Position& position) {
  client_.PreferNextEndpoint();
  if (++cut_answers_ < 2 * client_.target().flags.endpoints.size())
    return absl::UnavailableError("a member no longer has the entries that the archive lacks");
  Warn(absl::StrCat("no member has the entries after revision ",
                    archive::RevisionOf(log_.end().last_mark()),
                    " any longer, so the archive has a gap from there to its next base"));
  RETURN_IF_ERROR(BeginRun(position));
  ++gaps_;
  return CopyUpTo(position);
}

absl::Status Follower::BeginRun(const Position& position) {
  uint64_t after = position.index() - std::min(position.index(), kLeadIn);
  holds_.KeepAfter(after);
  for (;;) {
    ASSIGN_OR_RETURN(response, ReadLog(after, 0));
    if (response.cut() > position.index() ||
        (after >= response.cut() && after != 0 && response.after_term() == 0))
      return absl::UnavailableError("a member's log does not hold the cluster's last entries");
    if (after < response.cut()) {
      after = response.cut();
      continue;
    }
    cut_answers_ = 0;
    run_start_ = after;
    ++runs_begun_;
    log_.voter_instances() = response.voter_instances();
    return Fatal(log_.BeginRun(cluster_id_, after, response.after_term()));
  }
}

absl::Status Follower::WriteMark(const Mark& mark) {
  archivepb::Record record;
  *record.mutable_mark() = mark;
  return Fatal(log_.Add(record));
}

absl::StatusOr<ReadLogResponse> Follower::ReadLog(uint64_t after, uint64_t last) {
  operationspb::ReadLogRequest request;
  request.set_after(after);
  request.set_last(last);
  request.set_reader(holds_.reader());
  request.set_keep_after(std::min(holds_.after(), after));
  std::string cause;
  auto response = client_.Ask<ReadLogResponse>(
      rpc::kReadLog, request,
      {.timeout = kReadTimeout, .cancelled = StopRequested, .cause = &cause});
  if (response.ok()) RETURN_IF_ERROR(CheckCluster(response->cluster_id()));
  return response;
}

absl::Status Follower::CheckCluster(uint64_t id) {
  if (cluster_id_ == 0) cluster_id_ = id;
  if (id == cluster_id_) return absl::OkStatus();
  return Fatal(
      Exit(kExitInvalidInput, absl::StrCat("the archive is of cluster ", log::Hex(cluster_id_),
                                           ", but an endpoint belongs to cluster ", log::Hex(id),
                                           ": give each cluster a directory of its own")));
}

absl::Status Follower::OtherHistory(const std::string& evidence) {
  return Fatal(Exit(kExitInvalidInput,
                    absl::StrCat("the cluster has another history than the archive, as after a "
                                 "restore or --force-new-cluster: ",
                                 evidence, ". Give it a new directory")));
}

absl::Status Follower::Fatal(const absl::Status& status) {
  fatal_.Update(status);
  return status;
}

absl::Status Follower::CloseIfDue() {
  const absl::StatusOr<bool> closed = log_.CloseIfDue(close_every_);
  if (closed.value_or(false)) ++files_closed_;
  return Fatal(closed.status());
}

}  // namespace bulkhead::ctl
