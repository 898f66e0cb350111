#pragma once

#include <absl/status/status.h>

#include <csignal>

#include "shared/disk/paths.h"

namespace bulkhead::ctl {

// While it lives, SIGINT and SIGTERM only end an offline command. They take effect once this has
// gone, and so after whatever was unfinished has been removed.
class DeferredStop {
 public:
  DeferredStop();
  DeferredStop(const DeferredStop&) = delete;
  DeferredStop& operator=(const DeferredStop&) = delete;
  ~DeferredStop();

 private:
  sigset_t before_{};
  sighandler_t on_interrupt_ = nullptr;
  sighandler_t on_terminate_ = nullptr;
};

// A private directory that is removed with all that it holds, even at a stop signal.
class ScratchDir {
 public:
  ScratchDir() = default;
  ScratchDir(const ScratchDir&) = delete;
  ScratchDir& operator=(const ScratchDir&) = delete;
  ~ScratchDir();

  // In $TMPDIR.
  absl::Status Make();
  // It replaces one that a killed command left there.
  absl::Status MakeAt(const disk::Path& path);
  const disk::Path& path() const { return path_; }

 private:
  DeferredStop deferred_stop_;
  disk::Path path_;
  Fd lock_;
};

// A private file in $TMPDIR with no name, so that nothing of it can be left.
absl::Status OpenScratchFile(Fd& file);

}  // namespace bulkhead::ctl
