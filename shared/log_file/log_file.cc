#include "shared/log_file/log_file.h"

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#include <zlib.h>

#include <utility>
#include <vector>

#include "shared/base/quote.h"
#include "shared/base/status.h"

namespace bulkhead {
namespace {

namespace fs = std::filesystem;

// An old file of member.log is member-2026-01-31T23-59-59.999.log, as with etcd.
constexpr const char* kStampFormat = "%Y-%m-%dT%H-%M-%E3S";
constexpr mode_t kPrivate = 0600;
constexpr mode_t kPublic = 0644;

// Removes the plain file only once the compressed file is whole and durable.
absl::Status Compress(const std::string& path) {
  const std::string draft = path + ".gz.tmp";
  const Fd in(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat original {};
  if (!in.valid() || fstat(in.get(), &original) != 0)
    return ErrnoError("cannot read " + Quote(path));
  if (flock(in.get(), LOCK_EX | LOCK_NB) != 0 || access(path.c_str(), F_OK) != 0)
    return absl::OkStatus();  // Another process is at it, or has done it.
  const Fd out(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, kPrivate));
  gzFile packer = out.valid() ? gzdopen(fcntl(out.get(), F_DUPFD_CLOEXEC, 0), "wb1") : nullptr;
  if (packer == nullptr) return ErrnoError("cannot create " + Quote(draft));
  std::vector<char> block(1 << 16);
  ssize_t count = 0;
  do {
    count = read(in.get(), block.data(), block.size());
  } while (count > 0 && gzwrite(packer, block.data(), count) == count);
  if (gzclose(packer) != Z_OK || count != 0 ||
      fchmod(out.get(), original.st_mode & ACCESSPERMS) != 0 || fsync(out.get()) != 0 ||
      rename(draft.c_str(), (path + ".gz").c_str()) != 0) {
    absl::Status failure = ErrnoError("cannot compress " + Quote(path));
    unlink(draft.c_str());
    return failure;
  }
  unlink(path.c_str());
  return absl::OkStatus();
}

}  // namespace

absl::Status LogFile::Open() {
  std::error_code ignored;
  if (rotation_) fs::create_directories(path_.parent_path(), ignored);
  Fd file(open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC,
               rotation_ ? kPrivate : kPublic));
  if (!file.valid() || fstat(file.get(), &opened_) != 0)
    return ErrnoError("cannot open " + Quote(path_.string()));
  file_ = std::move(file);
  return absl::OkStatus();
}

absl::Status LogFile::Write(std::string_view lines) {
  if (!file_.valid()) RETURN_IF_ERROR(Open());
  if (!S_ISREG(opened_.st_mode)) return WriteWhole(file_.get(), lines);
  absl::Status status = MakeRoom(lines.size());
  if (may_be_torn_ && EndsInsideLine()) status.Update(WriteWhole(file_.get(), "\n"));
  status.Update(WriteWhole(file_.get(), lines));
  may_be_torn_ = !status.ok();
  if (rotation_) flock(file_.get(), LOCK_UN);
  return status;
}

// With rotation it leaves the file locked, so that no other process rotates it before the write.
absl::Status LogFile::MakeRoom(size_t bytes) {
  while (true) {
    if (rotation_) flock(file_.get(), LOCK_EX);
    struct stat now {};
    if (stat(path_.c_str(), &now) != 0 || now.st_ino != opened_.st_ino ||
        now.st_dev != opened_.st_dev) {
      RETURN_IF_ERROR(Open());
    } else if (rotation_ && now.st_size != 0 &&
               now.st_size + bytes > rotation_->megabytes_max << 20) {
      RETURN_IF_ERROR(Rotate(now.st_mode & ACCESSPERMS));
    } else {
      return absl::OkStatus();
    }
  }
}

absl::Status LogFile::Rotate(mode_t mode) {
  absl::Time time = absl::Now();
  while (access(BackupPath(time).c_str(), F_OK) == 0 ||
         access((BackupPath(time) + ".gz").c_str(), F_OK) == 0)
    time += absl::Milliseconds(1);
  if (rename(path_.c_str(), BackupPath(time).c_str()) != 0)
    return ErrnoError("cannot rotate " + Quote(path_.string()));
  tidy_due_ = absl::InfinitePast();
  RETURN_IF_ERROR(Open());
  fchmod(file_.get(), mode);
  return absl::OkStatus();
}

bool LogFile::EndsInsideLine() const {
  const Fd file(open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  char last = 0;
  return lseek(file.get(), -1, SEEK_END) >= 0 && read(file.get(), &last, 1) == 1 && last != '\n';
}

absl::Status LogFile::Sync() const {
  if (!S_ISREG(opened_.st_mode) || fdatasync(file_.get()) == 0) return absl::OkStatus();
  return ErrnoError("cannot sync " + Quote(path_.string()));
}

absl::Status LogFile::Tidy() {
  if (!rotation_ || absl::Now() < tidy_due_) return absl::OkStatus();
  tidy_due_ = absl::Now() + absl::Hours(1);  // Old files expire even if the log is never rotated.
  const absl::Time oldest = absl::Now() - absl::Hours(24 * rotation_->days_max);
  absl::Status status;
  uint64_t count = 0;
  for (const auto& [time, plain] : Backups()) {
    if ((rotation_->backups_max > 0 && ++count > rotation_->backups_max) ||
        (rotation_->days_max > 0 && time < oldest)) {
      for (const char* suffix : {"", ".gz", ".gz.tmp"}) unlink((plain + suffix).c_str());
    } else if (rotation_->compress && access(plain.c_str(), F_OK) == 0) {
      status.Update(Compress(plain));
    }
  }
  return status;
}

absl::TimeZone LogFile::Zone() const {
  return rotation_->local_time ? absl::LocalTimeZone() : absl::UTCTimeZone();
}

std::string LogFile::BackupPath(absl::Time time) const {
  return path_.parent_path() / absl::StrCat(path_.stem().string(), "-",
                                            absl::FormatTime(kStampFormat, time, Zone()),
                                            path_.extension().string());
}

// A name that BackupPath would not make is ignored.
std::map<absl::Time, std::string, std::greater<>> LogFile::Backups() const {
  constexpr size_t kStampBytes = 23;
  const size_t stamp_at = path_.stem().string().size() + 1;
  std::map<absl::Time, std::string, std::greater<>> backups;
  std::error_code error;
  for (fs::directory_iterator entry(path_.parent_path(), error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    const std::string name = entry->path().filename();
    absl::Time time;
    if (name.size() < stamp_at ||
        !absl::ParseTime(kStampFormat, name.substr(stamp_at, kStampBytes), Zone(), &time, nullptr))
      continue;
    const std::string plain = BackupPath(time);
    if (entry->path() == plain || entry->path() == plain + ".gz") backups[time] = plain;
  }
  return backups;
}

}  // namespace bulkhead
