#include "tools/ctl/offline/scratch_dir.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "shared/base/status.h"
#include "tools/ctl/text/console.h"

namespace bulkhead::ctl {
namespace {

constexpr const char* kLockFile = "bulkheadctl.lock";

std::atomic<pid_t> deferring_thread = 0;

// The kernel gives a signal to any thread that does not block it, such as one of gRPC's.
void PassToDeferringThread(int number) { tgkill(getpid(), deferring_thread, number); }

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
  deferring_thread = gettid();
  on_interrupt_ = signal(SIGINT, PassToDeferringThread);
  on_terminate_ = signal(SIGTERM, PassToDeferringThread);
}

DeferredStop::~DeferredStop() {
  (void)signal(SIGINT, on_interrupt_);
  (void)signal(SIGTERM, on_terminate_);
  pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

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
