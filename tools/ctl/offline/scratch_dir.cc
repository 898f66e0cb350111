#include "tools/ctl/offline/scratch_dir.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "shared/base/status.h"
#include "tools/ctl/text/console.h"

namespace bulkhead::ctl {
namespace {

constexpr const char* kLockFile = "bulkheadctl.lock";

std::string TemporaryPattern() {
  std::error_code ignored;
  return std::filesystem::absolute(
      std::filesystem::temp_directory_path(ignored) / "bulkheadctl-XXXXXX", ignored);
}

}  // namespace

DeferredStop::DeferredStop() {
  TakeHangUpForStop();
  sigset_t stops;
  sigemptyset(&stops);
  sigaddset(&stops, SIGINT);
  sigaddset(&stops, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stops, &before_);
}

DeferredStop::~DeferredStop() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

ScratchDir::~ScratchDir() {
  if (!path_.empty()) disk::RemoveTree(path_).IgnoreError();
}

absl::Status ScratchDir::Make() {
  std::string path = TemporaryPattern();
  if (mkdtemp(path.data()) == nullptr) return ErrnoError("cannot create " + disk::Show(path));
  path_ = path;
  return absl::OkStatus();
}

absl::Status ScratchDir::MakeAt(const disk::Path& path) {
  if (disk::Exists(path / kLockFile)) {
    Fd abandoned;
    RETURN_IF_ERROR(disk::Lock(path / kLockFile, abandoned));
    RETURN_IF_ERROR(disk::RemoveTree(path));
  }
  rmdir(path.c_str());
  if (mkdir(path.c_str(), 0700) != 0) return ErrnoError("cannot create " + disk::Show(path));
  path_ = path;
  return disk::CreateAndLock(path / kLockFile, lock_);
}

absl::Status OpenScratchFile(Fd& file) {
  std::string path = TemporaryPattern();
  file = Fd(mkostemp(path.data(), O_CLOEXEC));
  if (file.valid() && unlink(path.c_str()) == 0) return absl::OkStatus();
  return ErrnoError("cannot create " + disk::Show(path));
}

}  // namespace bulkhead::ctl
