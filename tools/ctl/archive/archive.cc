#include "tools/ctl/archive/archive.h"

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <unistd.h>

#include <array>
#include <future>
#include <iostream>

#include "shared/etcd_files/checksums.h"
#include "tools/ctl/archive/archive_meter.h"
#include "tools/ctl/archive/bases.h"
#include "tools/ctl/archive/follower.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/go_text.h"
#include "tools/ctl/text/moments.h"
#include "tools/ctl/text/progress.h"

namespace bulkhead::ctl {
namespace {

using archive::File;
using archive::Mark;

// Also how exactly a time can be restored.
constexpr Duration kPollPause = std::chrono::milliseconds(100);
constexpr Duration kBaseRetryPause = std::chrono::seconds(2);
// A base is also taken once the log since the last is this large, and twice that base's size. That
// bounds a restore's time, and the disk space that it needs.
constexpr uint64_t kLogBytesPerBase = uint64_t{1} << 30;
constexpr uintmax_t kFullBytes = 4 << 20;

struct Flags {
  std::string keep = "7d";
  std::string base_every = "1d";
  std::string close_every = "5m";
  std::string metrics_url;
};

struct Schedule {
  absl::Duration keep;
  absl::Duration base_every;
  absl::Duration close_every;
};

absl::Status ReadAge(const char* flag, const std::string& text, absl::Duration& age) {
  age = ParseAge(text).value_or(absl::ZeroDuration());
  if (age > absl::ZeroDuration()) return absl::OkStatus();
  return BadArguments(
      absl::StrCat(flag, ": ", GoQuote(text), " is not a duration, such as 12h or 7d"));
}

uint64_t ReaderIdOf(const disk::Path& dir) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return uint64_t{1} << 32 | etcd_files::ExtendCrc32c(0, host.data() + (":" + dir.string()));
}

std::optional<Mark> NewestMark(const archive::Catalog& catalog) {
  std::optional<Mark> newest;
  const auto consider = [&](const Mark& mark) {
    if (!newest || archive::IndexOf(mark) >= archive::IndexOf(*newest)) newest = mark;
  };
  for (const archive::Run& run : catalog.runs) {
    for (const File& base : run.bases) consider(base.header.mark());
    for (const File& log : run.logs) {
      if (log.summary.has_last_mark()) consider(log.summary.last_mark());
    }
  }
  return newest;
}

// No later try could do better.
bool IsRefusal(const absl::Status& status) {
  return absl::IsPermissionDenied(status) || absl::IsUnauthenticated(status) ||
         absl::IsInvalidArgument(status) || absl::IsUnimplemented(status);
}

// Follows the log on this thread, and takes bases and prunes on another.
class Archiver {
 public:
  Archiver(Client& client, const archive::Catalog& catalog, LogWriter& log, ArchiveMeter& meter,
           const Schedule& schedule)
      : client_(client),
        dir_(catalog.dir),
        schedule_(schedule),
        log_(log),
        meter_(meter),
        holds_(client.target(), ReaderIdOf(dir_)),
        follower_(client, log, holds_, catalog.cluster_id, NewestMark(catalog),
                  absl::ToChronoNanoseconds(schedule.close_every)) {
    for (const archive::Run& run : catalog.runs) {
      if (run.bases.empty()) continue;
      meter_.OnRestorable(run.last());
      if (run.logs.empty() || run.logs.back().name.number != log.resumed_from()) continue;
      OnBase(run.bases.back());
      for (const File& file : run.logs)
        inherited_log_bytes_ += file.summary.last() > base_->name.number ? file.bytes : 0;
    }
  }
  Archiver(const Archiver&) = delete;
  Archiver& operator=(const Archiver&) = delete;
  ~Archiver() { stopping_ = true; }

  absl::Status Run() {
    while (!StopRequested()) {
      const TimePoint next = Clock::now() + kPollPause;
      const Follower::Step step = follower_.Advance();
      RETURN_IF_ERROR(step.fatal);
      if (follower_.runs_begun() != runs_begun_) OnNewRun();
      if (step.reached) {
        OnReached(*step.reached);
      } else if (!StopRequested()) {
        RETURN_IF_ERROR(OnFailure(step.failure));
      }
      SleepUntil(next, StopRequested);
    }
    return log_.Close();
  }

 private:
  struct Upkeep {
    std::optional<absl::StatusOr<File>> base;
    absl::Status pruned;
  };

  void OnNewRun() {
    runs_begun_ = follower_.runs_begun();
    base_.reset();
    for (; gaps_ < follower_.gaps(); ++gaps_) ArchiveMeter::OnGap();
  }

  void OnReached(const Mark& mark) {
    if (!std::exchange(has_followed_, true) || !last_failure_.empty()) {
      std::cerr << absl::StrCat("following the log from revision ", archive::RevisionOf(mark),
                                "\n");
      last_failure_.clear();
    }
    if (upkeep_.valid() && upkeep_.wait_for(Duration()) == std::future_status::ready)
      OnUpkeep(upkeep_.get());
    if (base_) meter_.OnRestorable(mark);
    if (upkeep_.valid() || Clock::now() < retry_at_) return;
    const bool needs_base = NeedsBase(mark);
    if (!needs_base && pruned_at_ == follower_.files_closed()) return;
    pruned_at_ = follower_.files_closed();
    upkeep_ = std::async(std::launch::async, [this, needs_base, id = follower_.cluster_id()] {
      Upkeep done;
      // First, since a full disk may be why the last base failed.
      done.pruned = Prune(dir_, absl::Now() - schedule_.keep);
      if (needs_base) done.base = TakeBase(client_, dir_, id, [this] { return stopping_.load(); });
      return done;
    });
  }

  bool NeedsBase(const Mark& mark) const {
    if (!base_) return true;
    const uint64_t log_bytes = inherited_log_bytes_ + log_.bytes_written() - log_bytes_at_base_;
    return archive::IndexOf(mark) > base_->name.number &&
           (archive::TimeOf(mark) - archive::TimeOf(base_->header.mark()) >= schedule_.base_every ||
            log_bytes >= std::max(kLogBytesPerBase, 2 * base_->bytes));
  }

  void OnUpkeep(const Upkeep& done) {
    if (!done.pruned.ok()) Warn(absl::StrCat("cannot prune: ", done.pruned.message()));
    if (!done.base) return;
    if (!done.base->ok()) {
      retry_at_ = Clock::now() + kBaseRetryPause;
      return Warn(absl::StrCat("cannot save a base: ", done.base->status().message()));
    }
    const File& base = **done.base;
    std::cerr << absl::StrCat("saved a base at revision ", archive::RevisionOf(base.header.mark()),
                              ", of ", HumanBytes(base.bytes), "\n");
    if (base.name.number >= follower_.run_start().value_or(0)) OnBase(base);
  }

  void OnBase(const File& base) {
    base_ = base;
    inherited_log_bytes_ = 0;
    log_bytes_at_base_ = log_.bytes_written();
    ArchiveMeter::OnBase(base.header.mark());
  }

  // Once it has worked it waits for any trouble to pass, and the metric shows the lag.
  absl::Status OnFailure(const absl::Status& failure) {
    refusals_ = IsRefusal(failure) ? refusals_ + 1 : 0;
    if (!has_followed_ && refusals_ >= client_.target().flags.endpoints.size()) {
      if (absl::IsUnimplemented(failure)) return failure;
      return absl::PermissionDeniedError(
          absl::StrCat(failure.message(), "; archiving needs a user with the root role"));
    }
    if (last_failure_ == failure.message()) return absl::OkStatus();
    last_failure_ = std::string(failure.message());
    Warn("cannot follow the log, and will try again: " + last_failure_);
    return absl::OkStatus();
  }

  Client& client_;
  const disk::Path dir_;
  const Schedule schedule_;
  LogWriter& log_;
  ArchiveMeter& meter_;
  Holds holds_;
  Follower follower_;

  uint64_t runs_begun_ = 0;
  uint64_t gaps_ = 0;
  std::optional<File> base_;  // The present run's newest.
  uint64_t inherited_log_bytes_ = 0;
  uint64_t log_bytes_at_base_ = 0;
  std::optional<uint64_t> pruned_at_;  // In files closed.
  TimePoint retry_at_;

  bool has_followed_ = false;
  size_t refusals_ = 0;
  std::string last_failure_;

  std::atomic<bool> stopping_ = false;
  std::future<Upkeep> upkeep_;  // Last, since its destructor waits for the task.
};

absl::Status Archive(const Invocation& call, const Flags& flags) {
  Schedule schedule;
  RETURN_IF_ERROR(ReadAge("--keep", flags.keep, schedule.keep));
  RETURN_IF_ERROR(ReadAge("--base-every", flags.base_every, schedule.base_every));
  RETURN_IF_ERROR(ReadAge("--close-every", flags.close_every, schedule.close_every));
  if (call.words[0].empty()) return BadArguments("the directory's name is empty");
  ASSIGN_OR_RETURN(target, Target::Resolve(call.connection));
  ASSIGN_OR_RETURN(client, Client::Open(target, Client::SignInWhen::kFirstUsed));
  std::error_code ignored;
  disk::Path dir = std::filesystem::absolute(call.words[0], ignored).lexically_normal();
  if (!dir.has_filename()) dir = dir.parent_path();
  RETURN_IF_ERROR(disk::MakeDir(dir));
  Fd lock;
  RETURN_IF_ERROR(disk::CreateAndLock(dir / "lock", lock));
  ASSIGN_OR_RETURN(catalog, archive::Catalog::Read(dir));
  for (const absl::Status& damage : catalog.damage) Warn(std::string(damage.message()));
  LogWriter log;
  ArchiveMeter meter;
  if (!flags.metrics_url.empty()) RETURN_IF_ERROR(meter.Serve(flags.metrics_url));
  CatchStopSignals();
  absl::Status status = log.Open(catalog);
  if (status.ok()) status = Archiver(*client, catalog, log, meter, schedule).Run();
  // So that a lower --keep gets the next run past a full disk.
  if (!status.ok() && std::filesystem::space(dir, ignored).available < kFullBytes)
    Prune(dir, absl::Now() - schedule.keep).IgnoreError();
  return status;
}

}  // namespace

void AddArchiveCommands(Command root) {
  const auto flags = std::make_shared<Flags>();
  Command command = root.Add("archive", "Keep every change in a directory, to restore any moment.");
  command.Takes("DIR", 1, 1)
      .Details("It runs until it is stopped. Give every member in --endpoints.")
      .Option("--keep", flags->keep, "How far back it must be able to restore.")
      .Option("--base-every", flags->base_every, "How often to save the whole store again.")
      .Option("--close-every", flags->close_every,
              "How long a log file stays open, and so may still change.")
      .Option("--listen-metrics-url", flags->metrics_url, "Serve /metrics at this http:// URL.")
      .Does([flags](const Invocation& call) { return Archive(call, *flags); });
  AddArchiveStatus(command.Section("Commands", /*is_etcdctls=*/false));
}

}  // namespace bulkhead::ctl
