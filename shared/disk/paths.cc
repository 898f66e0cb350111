#include "shared/disk/paths.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <thread>

#include "shared/base/quote.h"
#include "shared/base/status.h"

namespace bulkhead::disk {
namespace {

namespace fs = std::filesystem;

// The daemons of a supervisor that was just killed take a moment to die.
constexpr int kLockAttempts = 200;
constexpr auto kLockPause = std::chrono::milliseconds(10);

}  // namespace

std::string Show(const Path& path) { return Quote(path.string()); }

bool Exists(const Path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

std::vector<Path> List(const Path& dir) {
  std::vector<Path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(dir, error), end; !error && entry != end;
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

Path FindByExtension(const Path& dir, std::string_view extension) {
  for (const Path& path : List(dir)) {
    if (path.extension() == extension) return path;
  }
  return {};
}

Fd OpenDir(const Path& dir) { return Fd(open(dir.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)); }

absl::Status Lock(const Path& path, Fd& lock) {
  if (lock.valid()) return absl::OkStatus();
  // NFS grants an exclusive lock only on a file that is open for writing.
  Fd fd(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK));
  if (!fd.valid()) fd.Reset(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!fd.valid()) {
    return errno == ENOENT || errno == ENOTDIR ? absl::OkStatus()
                                               : ErrnoError("cannot open " + Show(path));
  }
  const auto take = [&fd] {
    // A shared lock still excludes every process that may write there.
    return flock(fd.get(), LOCK_EX | LOCK_NB) == 0 ||
           (errno == EBADF && flock(fd.get(), LOCK_SH | LOCK_NB) == 0);
  };
  for (int attempt = 1; !take(); ++attempt) {
    if (errno != EWOULDBLOCK) return ErrnoError("cannot lock " + Show(path));
    if (attempt == kLockAttempts) {
      return absl::FailedPreconditionError(Show(path) +
                                           " is locked: it is in use by another process");
    }
    std::this_thread::sleep_for(kLockPause);
  }
  lock = std::move(fd);
  return absl::OkStatus();
}

absl::Status CreateAndLock(const Path& path, Fd& lock) {
  if (!Exists(path) && !Fd(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)).valid())
    return ErrnoError("cannot create " + Show(path));
  return Lock(path, lock);
}

absl::Status SyncDir(const Path& dir) {
  const Fd fd = OpenDir(dir);
  if (!fd.valid() || fsync(fd.get()) != 0) return ErrnoError("cannot sync " + Show(dir));
  return absl::OkStatus();
}

absl::Status MakeDir(const Path& dir) {
  std::error_code ignored;
  if (fs::is_directory(dir, ignored)) return absl::OkStatus();
  RETURN_IF_ERROR(MakeDir(dir.parent_path()));
  if (mkdir(dir.c_str(), 0700) != 0 && !(errno == EEXIST && OpenDir(dir).valid()))
    return ErrnoError("cannot create " + Show(dir));
  return SyncDir(dir.parent_path());
}

absl::Status WriteFile(const Path& path, std::string_view bytes) {
  const std::string draft = path.string() + ".new";
  const Fd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!file.valid() ||
      write(file.get(), bytes.data(), bytes.size()) != static_cast<ssize_t>(bytes.size()) ||
      fsync(file.get()) != 0 || rename(draft.c_str(), path.c_str()) != 0) {
    return ErrnoError("cannot write " + Show(path));
  }
  return SyncDir(path.parent_path());
}

absl::Status Move(const Path& from, const Path& to) {
  if (rename(from.c_str(), to.c_str()) != 0)
    return ErrnoError("cannot move " + Show(from) + " to " + Show(to));
  RETURN_IF_ERROR(SyncDir(to.parent_path()));
  return from.parent_path() == to.parent_path() ? absl::OkStatus() : SyncDir(from.parent_path());
}

absl::Status RemoveTree(const Path& path) {
  if (!Exists(path)) return absl::OkStatus();
  std::error_code error;
  fs::remove_all(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot remove " + Show(path));
  return SyncDir(path.parent_path());
}

}  // namespace bulkhead::disk
