#include "daemons/frontend/report/audit_file.h"

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "daemons/frontend/report/audit_line.h"
#include "shared/base/log.h"
#include "shared/disk/paths.h"
#include "shared/log_file/log_file.h"
#include "shared/metrics/metrics.h"

namespace bulkhead::frontend {
namespace {

constexpr auto kRetryPause = std::chrono::seconds(1);
constexpr auto kFinalFlushTime = std::chrono::seconds(1);
// At most so much is written at once, so that files rotate near their size.
constexpr size_t kWriteBytesMax = 64 << 10;

const metrics::Counter lines_written("bulkhead_audit_lines_total", "Audit lines written.");
const metrics::Counter lines_lost("bulkhead_audit_lines_lost_total",
                                  "Audit lines lost because the disk was slow or failed.");

uint64_t CountLines(std::string_view lines) { return std::ranges::count(lines, '\n'); }

}  // namespace

// Each writer keeps a locked, empty "marker" file beside the log, and removes it once all its lines
// are durable. So a marker that nobody has locked shows that a crash may have cost lines.
class AuditFile::Writer {
 public:
  Writer(const Config& config, const std::string& id)
      : path_(config.audit_log),
        rotation_(config.audit_log_rotation),
        marker_prefix_(absl::StrCat(".", path_.filename().string(), ".open-")),
        marker_path_(path_.parent_path() / (marker_prefix_ + id)),
        file_(path_, rotation_) {}

  bool IsFor(const Config& config) const {
    return path_ == config.audit_log && rotation_ == config.audit_log_rotation;
  }

  void Add(std::string lines) {
    const std::lock_guard lock(mutex_);
    if (queued_.size() + writing_bytes_ >= kQueueBytesMax) return Lose(lines);
    if (queued_.empty()) {
      queued_ = std::move(lines);
      changed_.notify_all();
    } else {
      queued_ += lines;
    }
  }

  void Close(Duration wait) {
    std::unique_lock lock(mutex_);
    closing_ = true;
    changed_.notify_all();
    changed_.wait_for(lock, wait, [this] { return finished_; });
  }

  void Run() {
    pthread_setname_np(pthread_self(), "api-audit");
    std::unique_lock lock(mutex_);
    for (bool last = false; !last;) {
      last = closing_;
      const std::string lines = std::exchange(queued_, {});
      writing_bytes_ = lines.size();
      lock.unlock();
      WriteRound(lines);
      lock.lock();
      writing_bytes_ = 0;
      if (!last) changed_.wait_for(lock, kRetryPause, [&] { return closing_ || !queued_.empty(); });
    }
    const bool is_whole = lost_ == 0;
    lock.unlock();
    if (is_whole && file_.Sync().ok()) unlink(marker_path_.c_str());
    marker_.Reset();
    lock.lock();
    finished_ = true;
    changed_.notify_all();
  }

 private:
  // Requires the lock.
  void Lose(std::string_view lines) {
    if (lost_ == 0) lost_since_ = absl::Now();
    lost_ += CountLines(lines);
    lines_lost.Add(CountLines(lines));
  }

  void WriteRound(std::string_view lines) {
    if (absl::Now() >= markers_due_) LookAfterMarkers();
    absl::Status status;
    while (!lines.empty()) {
      const size_t size = lines.find('\n', std::min(lines.size() - 1, kWriteBytesMax)) + 1;
      const std::string_view part = lines.substr(0, size);
      lines.remove_prefix(size);
      if (const absl::Status written = file_.Write(part); written.ok()) {
        lines_written.Add(CountLines(part));
      } else {
        status = written;
        const std::lock_guard lock(mutex_);
        Lose(part);
      }
    }
    status.Update(RecordLoss());
    status.Update(file_.Tidy());
    if (!std::exchange(is_failing_, !status.ok()) && is_failing_)
      log::Error("cannot write the audit log", {{"error", status}});
  }

  absl::Status RecordLoss() {
    std::unique_lock lock(mutex_);
    const uint64_t lost = lost_;
    const absl::Time since = lost_since_;
    lock.unlock();
    if (lost == 0) return absl::OkStatus();
    absl::Status status =
        file_.Write(GapLine(absl::Now(), lost, since, "the log's disk was too slow, or failed"));
    lock.lock();
    if (status.ok()) lost_ -= lost;
    return status;
  }

  void LookAfterMarkers() {
    markers_due_ = absl::Now() + absl::Seconds(10);
    // A device or a pipe may lie in a directory that is not ours to write in.
    if (std::error_code ignored;
        std::filesystem::is_other(path_, ignored) || path_.parent_path() == "/dev")
      return;
    if (!marker_.valid()) MakeMarker();
    for (const disk::Path& path : disk::List(path_.parent_path())) {
      if (!path.filename().string().starts_with(marker_prefix_)) continue;
      const Fd marker(open(path.c_str(), O_RDONLY | O_CLOEXEC));
      struct stat facts {};
      if (flock(marker.get(), LOCK_EX | LOCK_NB) != 0 || fstat(marker.get(), &facts) != 0 ||
          facts.st_nlink == 0) {
        continue;
      }
      const std::string gap = GapLine(
          absl::Now(), std::nullopt, absl::TimeFromTimespec(facts.st_mtim),
          "a front end that began then has ended abruptly, and may have lost its last lines");
      if (file_.Write(gap).ok()) unlink(path.c_str());
    }
  }

  // It is locked before it has its name, or another front end could take it for abandoned.
  void MakeMarker() {
    const disk::Path draft = marker_path_.parent_path() / ("." + marker_path_.filename().string());
    Fd marker(open(draft.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    if (flock(marker.get(), LOCK_EX) == 0 && disk::Move(draft, marker_path_).ok())
      marker_ = std::move(marker);
  }

  const disk::Path path_;
  const LogRotation rotation_;
  const std::string marker_prefix_;
  const disk::Path marker_path_;

  // The thread's own.
  LogFile file_;
  Fd marker_;
  absl::Time markers_due_ = absl::InfinitePast();
  bool is_failing_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string queued_;
  size_t writing_bytes_ = 0;
  uint64_t lost_ = 0;
  absl::Time lost_since_;
  bool closing_ = false;
  bool finished_ = false;
};

AuditFile::~AuditFile() {
  if (writer_) writer_->Close(kFinalFlushTime);
}

void AuditFile::Configure(const Config& config) {
  if (writer_ && writer_->IsFor(config)) return;
  if (writer_) std::exchange(writer_, nullptr)->Close({});
  if (config.audit_log.empty()) return;
  writer_ = std::make_shared<Writer>(config, absl::StrCat(log::Hex(session_), "-", ++opened_));
  std::thread([writer = writer_] { writer->Run(); }).detach();
}

void AuditFile::Write(std::string lines) {
  if (writer_) writer_->Add(std::move(lines));
}

}  // namespace bulkhead::frontend
