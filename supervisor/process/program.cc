#include "supervisor/process/program.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "shared/base/quote.h"
#include "shared/base/status.h"
#include "shared/control/protocol.h"

namespace bulkhead::supervisor {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kMemfdExec = 0x10;  // MFD_EXEC, which kernels before 6.3 refuse.

std::string restored_path;

std::string Stamp(const struct stat& file) {
  return absl::StrCat(file.st_dev, ":", file.st_ino, ":", file.st_size, ":", file.st_mtim.tv_sec,
                      ".", file.st_mtim.tv_nsec);
}

std::string StampOf(int fd) {
  struct stat file {};
  return fstat(fd, &file) == 0 ? Stamp(file) : std::string();
}

// How much of an executable the kernel loads: all but the symbols and debugging data. 0 if the
// file is not one.
off_t LoadedSize(int file) {
  ElfW(Ehdr) header{};
  if (pread(file, &header, sizeof header, 0) != sizeof header ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
    return 0;
  }
  uint64_t end = header.e_phoff + header.e_phnum * sizeof(ElfW(Phdr));
  for (size_t i = 0; i < header.e_phnum; ++i) {
    ElfW(Phdr) segment{};
    const auto offset = static_cast<off_t>(header.e_phoff + i * sizeof segment);
    if (pread(file, &segment, sizeof segment, offset) != sizeof segment) return 0;
    end = std::max<uint64_t>(end, segment.p_offset + segment.p_filesz);
  }
  return static_cast<off_t>(end);
}

Fd SealedCopy(int file, off_t size, const std::string& name) {
  constexpr unsigned kFlags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
  Fd copy(memfd_create(name.c_str(), kFlags | kMemfdExec));
  if (!copy.valid() && errno == EINVAL) copy.Reset(memfd_create(name.c_str(), kFlags));
  for (off_t done = 0; copy.valid() && done < size;) {
    if (sendfile(copy.get(), file, &done, size - done) <= 0) return {};
  }
  fcntl(copy.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK);
  return copy;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Program>> Program::Open(const std::string& path) {
  const std::string cannot = "cannot run " + Quote(path);
  Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status {};
  if (!file.valid() || fstat(file.get(), &status) != 0 || access(path.c_str(), X_OK) != 0)
    return ErrnoError(cannot);
  const off_t size = LoadedSize(file.get());
  if (size <= 0) return absl::FailedPreconditionError(cannot + ": it is not an ELF executable");
  if (size > status.st_size) return absl::FailedPreconditionError(cannot + ": it is cut short");
  Fd copy = SealedCopy(file.get(), size, fs::path(path).filename());
  if (StampOf(file.get()) != Stamp(status))
    return absl::UnavailableError(cannot + ": it is being written");
  return std::make_shared<const Program>(std::move(file), std::move(copy), Stamp(status));
}

bool Program::IsAt(const std::string& path) const {
  struct stat file {};
  return stat(path.c_str(), &file) == 0 && Stamp(file) == stamp_;
}

int Program::executable() const {
  return !copy_.valid() || StampOf(file_.get()) == stamp_ ? file_.get() : copy_.get();
}

void RestoreOwnPath(std::string path) { restored_path = std::move(path); }

absl::StatusOr<std::string> OwnPath() {
  if (!restored_path.empty()) return restored_path;
  std::error_code error;
  const fs::path real = fs::read_symlink("/proc/self/exe", error);
  if (error) return absl::FailedPreconditionError("cannot read /proc/self/exe: " + error.message());
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* given = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  const std::string path = given == nullptr ? real : fs::absolute(given, error);
  // A path under /dev/fd or /proc does not last, so use the real path for those.
  const bool lasts = !path.starts_with("/dev/fd/") && !path.starts_with("/proc/");
  return lasts && fs::equivalent(path, real, error) ? path : real.string();
}

std::string ProgramName(ipc::Component component) {
  return std::string("bulkhead-") + control::ComponentName(component);
}

std::string DaemonPath(const std::string& supervisor_path, ipc::Component component) {
  std::error_code error;
  const fs::path real = fs::canonical(supervisor_path, error);
  return (error ? fs::path(supervisor_path) : real).parent_path() / ProgramName(component);
}

}  // namespace bulkhead::supervisor
