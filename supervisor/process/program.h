#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "shared/base/fd.h"
#include "shared/ipc/port.h"

namespace bulkhead::supervisor {

// One build of a program, which stays runnable whatever happens to its file.
//
// The open descriptor survives a rename or an unlink. But the file can be overwritten whenever no
// process is running it, as between a crash and the restart, so a sealed copy is kept in memory
// too.
class Program {
 public:
  static absl::StatusOr<std::shared_ptr<const Program>> Open(const std::string& path);
  // From the descriptors that were saved for a re-exec.
  Program(Fd file, Fd copy, std::string stamp)
      : file_(std::move(file)), copy_(std::move(copy)), stamp_(std::move(stamp)) {}

  // Whether `path` is still this file, unchanged.
  bool IsAt(const std::string& path) const;
  // The descriptor to execute: the file while it is unchanged, since debuggers and profilers can
  // name a file, and otherwise the copy.
  int executable() const;

  int file() const { return file_.get(); }
  // For when the file cannot be executed. -1 if the kernel forbids executable memory files.
  int copy() const { return copy_.get(); }
  // The file's device, inode, size and time of change when it was opened.
  const std::string& stamp() const { return stamp_; }

 private:
  Fd file_;
  Fd copy_;
  std::string stamp_;
};

// The path by which this process was started, with its links unresolved: an upgrade may move them.
absl::StatusOr<std::string> OwnPath();
// Sets what OwnPath returns. A re-exec is made from a descriptor, which loses the path.
void RestoreOwnPath(std::string path);

// "bulkhead-raft".
std::string ProgramName(ipc::Component component);
// The daemon's path: in the directory of the file that `supervisor_path` now resolves to.
std::string DaemonPath(const std::string& supervisor_path, ipc::Component component);

}  // namespace bulkhead::supervisor
