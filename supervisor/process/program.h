#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "shared/base/fd.h"
#include "shared/ipc/port.h"

namespace bulkhead::supervisor {

// One build of a program, which stays runnable whatever happens to its file.
//
// The descriptor survives a rename or an unlink. The kernel refuses to overwrite the file only
// while it runs, so a sealed copy in memory covers the gap between two runs.
class Program {
 public:
  static absl::StatusOr<std::shared_ptr<const Program>> Open(const std::string& path);
  // As an earlier supervisor had it.
  Program(Fd file, Fd copy, std::string stamp)
      : file_(std::move(file)), copy_(std::move(copy)), stamp_(std::move(stamp)) {}

  // Whether `path` is still this file, unchanged.
  bool IsAt(const std::string& path) const;
  // What to execute: the file while it is unchanged, since debuggers and profilers can name it.
  int executable() const;

  int file() const { return file_.get(); }
  // For when the file cannot be executed. -1 if the kernel forbids executable memory files.
  int copy() const { return copy_.get(); }
  const std::string& stamp() const { return stamp_; }

 private:
  Fd file_;
  Fd copy_;
  std::string stamp_;
};

// The path by which this process was started, with its links unresolved: an upgrade may move them.
absl::StatusOr<std::string> OwnPath();
// After an exec from a descriptor, which loses it.
void RestoreOwnPath(std::string path);

// "bulkhead-raft".
std::string ProgramName(ipc::Component component);
// Beside the file that `supervisor_path` now leads to.
std::string DaemonPath(const std::string& supervisor_path, ipc::Component component);

}  // namespace bulkhead::supervisor
