// The C library's file calls, with faults. README.md says how to use it.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <mutex>
#include <optional>

#include "tests/support/disk_faults/recorder.h"
#include "tests/support/disk_faults/rules.h"

#define REAL(name)                                                                         \
  ([] {                                                                                    \
    static const auto real = reinterpret_cast<decltype(&::name)>(dlsym(RTLD_NEXT, #name)); \
    return real;                                                                           \
  }())

namespace bulkhead::disk_faults {
namespace {

namespace fs = std::filesystem;

thread_local bool inside = false;  // The library's own calls go straight through.
std::mutex record_mutex;

fs::path PathOf(int fd) {
  struct stat facts {};
  if (fstat(fd, &facts) != 0 || !(S_ISREG(facts.st_mode) || S_ISDIR(facts.st_mode))) return {};
  std::error_code ignored;
  return fs::read_symlink("/proc/self/fd/" + std::to_string(fd), ignored);
}

fs::path PathOf(int directory, const char* name) {
  std::error_code ignored;
  const fs::path path =
      (directory == AT_FDCWD ? fs::current_path(ignored) : PathOf(directory)) / name;
  return fs::weakly_canonical(path.parent_path(), ignored) / path.filename();
}

// One intercepted call. Constructing it obeys the rules.
class Call {
 public:
  template <typename... Where>
  explicit Call(std::string_view operation, Where... where) {
    const char* control = inside ? nullptr : std::getenv("BULKHEAD_DISK_FAULTS");
    if (control == nullptr) return;
    inside = outermost_ = true;
    path_ = PathOf(where...);
    if (path_.empty()) return;
    error_ = ObeyRules(control, operation, path_);
    const char* root = std::getenv("BULKHEAD_DISK_RECORD");
    if (root != nullptr && operation != "read" && path_.native().starts_with(root)) {
      lock_ = std::unique_lock(record_mutex);
      recorder_.emplace(control);
    }
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    if (outermost_) inside = false;
  }

  bool fails() const { return error_ != 0; }
  int Fail() const {
    errno = error_;
    return -1;
  }
  const fs::path& path() const { return path_; }
  // Null unless this call is to be recorded.
  const Recorder* recorder() const { return recorder_ ? &*recorder_ : nullptr; }

 private:
  bool outermost_ = false;
  int error_ = 0;
  fs::path path_;
  std::unique_lock<std::mutex> lock_;
  std::optional<Recorder> recorder_;
};

int Open(int directory, const char* name, int flags, va_list rest) {
  const bool has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;
  if ((flags & O_CREAT) == 0 || faccessat(directory, name, F_OK, 0) == 0) {
    return REAL(openat)(directory, name, flags, mode);
  }
  const Call call("write", directory, name);
  if (call.fails()) return call.Fail();
  const int fd = REAL(openat)(directory, name, flags, mode);
  if (fd >= 0 && call.recorder() != nullptr) call.recorder()->Created(call.path());
  return fd;
}

// A negative offset stands for the file's own position.
ssize_t Write(int fd, const void* bytes, size_t size, off_t offset) {
  const Call call("write", fd);
  if (call.fails()) size /= 2;
  if (call.recorder() != nullptr) {
    const int whence = (fcntl(fd, F_GETFL) & O_APPEND) != 0 ? SEEK_END : SEEK_CUR;
    const off_t at = offset < 0 ? lseek(fd, 0, whence) : offset;
    call.recorder()->WillWrite(fd, {static_cast<uint64_t>(at), size});
  }
  const ssize_t count =
      offset < 0 ? REAL(write)(fd, bytes, size) : REAL(pwrite)(fd, bytes, size, offset);
  return call.fails() ? call.Fail() : count;
}

int Sync(int fd, int (*real)(int)) {
  const Call call("sync", fd);
  if (call.recorder() == nullptr) return call.fails() ? call.Fail() : real(fd);
  if (call.fails()) {
    call.recorder()->FailSync(fd);
    return call.Fail();
  }
  call.recorder()->Sync(fd);
  return 0;
}

}  // namespace
}  // namespace bulkhead::disk_faults

namespace faults = bulkhead::disk_faults;

// The names and signatures are the C library's.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,cert-dcl50-cpp)
extern "C" {

int openat(int directory, const char* name, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int fd = faults::Open(directory, name, flags, rest);
  va_end(rest);
  return fd;
}

int open(const char* name, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int fd = faults::Open(AT_FDCWD, name, flags, rest);
  va_end(rest);
  return fd;
}

ssize_t write(int fd, const void* bytes, size_t size) { return faults::Write(fd, bytes, size, -1); }

ssize_t pwrite(int fd, const void* bytes, size_t size, off_t offset) {
  return faults::Write(fd, bytes, size, offset);
}

ssize_t pread(int fd, void* bytes, size_t size, off_t offset) {
  const faults::Call call("read", fd);
  return call.fails() ? call.Fail() : REAL(pread)(fd, bytes, size, offset);
}

int ftruncate(int fd, off_t size) noexcept {
  const faults::Call call("write", fd);
  return call.fails() ? call.Fail() : REAL(ftruncate)(fd, size);
}

int fsync(int fd) { return faults::Sync(fd, REAL(fsync)); }

int fdatasync(int fd) { return faults::Sync(fd, REAL(fdatasync)); }

int mkdir(const char* name, mode_t mode) noexcept {
  if (access(name, F_OK) == 0) return REAL(mkdir)(name, mode);
  const faults::Call call("write", AT_FDCWD, name);
  if (call.fails()) return call.Fail();
  const int result = REAL(mkdir)(name, mode);
  if (result == 0 && call.recorder() != nullptr) call.recorder()->Created(call.path());
  return result;
}

int renameat(int from_directory, const char* from, int to_directory, const char* to) noexcept {
  const faults::Call call("rename", from_directory, from);
  if (call.fails()) return call.Fail();
  if (call.recorder() == nullptr) return REAL(renameat)(from_directory, from, to_directory, to);
  const std::filesystem::path target = faults::PathOf(to_directory, to);
  call.recorder()->Keep(target);
  const int result = REAL(renameat)(from_directory, from, to_directory, to);
  if (result == 0) call.recorder()->Renamed(call.path(), target);
  return result;
}

int rename(const char* from, const char* to) noexcept {
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int unlinkat(int directory, const char* name, int flags) noexcept {
  const faults::Call call("remove", directory, name);
  if (call.fails()) return call.Fail();
  if (call.recorder() == nullptr) return REAL(unlinkat)(directory, name, flags);
  return call.recorder()->Remove(call.path());
}

int unlink(const char* name) noexcept { return unlinkat(AT_FDCWD, name, 0); }

int rmdir(const char* name) noexcept { return unlinkat(AT_FDCWD, name, AT_REMOVEDIR); }

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name,cert-dcl50-cpp)
