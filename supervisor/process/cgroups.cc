#include "supervisor/process/cgroups.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <set>
#include <vector>

#include "shared/base/fd.h"
#include "shared/base/quote.h"
#include "shared/base/status.h"
#include "shared/control/protocol.h"
#include "shared/priority/kernel.h"
#include "supervisor/settings/priority_settings.h"

namespace bulkhead::supervisor {
namespace {

namespace fs = std::filesystem;
using priority::ReadKernelFile;
using priority::WriteKernelFile;

constexpr const char* kOwnLeaf = "supervisor";
constexpr const char* kSystemdLeaf = ".control";  // systemd runs ExecReload= and the like in it.

std::set<std::string> Leaves() {
  std::set<std::string> names = {kOwnLeaf};
  for (const ipc::Component component : kPrioritizedComponents)
    names.insert(control::ComponentName(component));
  return names;
}

bool IsOurs(const fs::path& path) {
  struct stat info {};
  return stat(path.c_str(), &info) == 0 && info.st_uid == geteuid();
}

// Write access proves nothing: root can write everywhere, and a user can write in every group of
// their own systemd. Since version 251, systemd marks the groups that it delegates. In older
// versions, and by hand, a group is delegated by making a user the owner of it but not of its
// parent.
bool IsDelegated(const fs::path& dir) {
  for (const char* mark : {"user.delegate", "trusted.delegate"}) {
    if (char value = 0; getxattr(dir.c_str(), mark, &value, 1) == 1 && value == '1') return true;
  }
  return geteuid() != 0 && IsOurs(dir) && !IsOurs(dir.parent_path());
}

std::vector<std::string> ProcessesIn(const fs::path& dir) {
  return absl::StrSplit(ReadKernelFile(dir / "cgroup.procs"), '\n', absl::SkipEmpty());
}

// /proc may hide other users' processes.
bool IsRunning(const std::string& process) {
  pid_t pid = 0;
  return absl::SimpleAtoi(process, &pid) && (kill(pid, 0) == 0 || errno != ESRCH);
}

// Whether a process is neither us nor our child. cgroup.procs lists a process of another PID
// namespace as 0.
bool IsForeign(const std::string& process) {
  const std::string self = absl::StrCat(getpid());
  if (process == self) return false;
  const std::string status = ReadKernelFile("/proc/" + process + "/status");
  if (status.empty()) return process == "0" || IsRunning(process);
  return !absl::StrContains(status, "\nPPid:\t" + self + "\n");
}

// The group may have been delegated to whatever started us, such as a container or a CI runner.
absl::Status CheckUnshared(const fs::path& dir) {
  const std::set<std::string> leaves = Leaves();
  std::vector<fs::path> groups = {dir};
  std::error_code error;
  for (fs::directory_iterator entry(dir, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (std::error_code gone; !entry->is_directory(gone) || name == kSystemdLeaf) continue;
    if (!leaves.contains(name)) {
      return absl::FailedPreconditionError(
          absl::StrCat("cgroup ", Quote(dir.string()), " has another's sub-group, ", Quote(name)));
    }
    groups.push_back(entry->path());
  }
  for (const fs::path& group : groups) {
    if (error || std::ranges::any_of(ProcessesIn(group), IsForeign)) {
      return absl::FailedPreconditionError(
          absl::StrCat("cgroup ", Quote(dir.string()), " is shared with other processes"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Cgroups> Cgroups::Claim() {
  fs::path dir = priority::CgroupDirOf(getpid());
  if (dir.empty()) return absl::FailedPreconditionError("cgroup v2 is not mounted");
  // Where the mount is not the root of our cgroup namespace, that path names some other group.
  if (std::ranges::count(ProcessesIn(dir), absl::StrCat(getpid())) == 0)
    return absl::FailedPreconditionError("our cgroup is not under /sys/fs/cgroup");
  if (dir.filename() == kOwnLeaf && !IsDelegated(dir)) dir = dir.parent_path();
  if (!IsDelegated(dir)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cgroup ", Quote(dir.string()), " is not delegated; a systemd unit needs Delegate=yes"));
  }
  RETURN_IF_ERROR(CheckUnshared(dir));
  for (const std::string& name : Leaves()) {
    const fs::path leaf = dir / name;
    if (mkdir(leaf.c_str(), 0755) != 0 && errno != EEXIST)
      return ErrnoError("cannot create " + Quote(leaf.string()));
    chmod(leaf.c_str(), 0755);  // Despite our umask, since monitoring agents read these.
  }
  for (const std::string& process : ProcessesIn(dir))
    RETURN_IF_ERROR(WriteKernelFile(dir / kOwnLeaf / "cgroup.procs", process));
  return Cgroups(dir);
}

std::string Cgroups::DirOf(ipc::Component component) const {
  return absl::StrCat(dir_, "/", control::ComponentName(component));
}

absl::Status Cgroups::Add(ipc::Component component, pid_t process) const {
  return WriteKernelFile(DirOf(component) + "/cgroup.procs", absl::StrCat(process));
}

absl::Status Cgroups::Set(ipc::Component component, const std::string& file,
                          const std::string& value) const {
  const std::string controller = file.substr(0, file.find('.'));
  const std::set<std::string> offered =
      absl::StrSplit(ReadKernelFile(dir_ + "/cgroup.controllers"), ' ');
  if (!offered.contains(controller)) {
    return absl::FailedPreconditionError(
        absl::StrCat("cgroup ", Quote(dir_), " lacks the ", controller, " controller"));
  }
  RETURN_IF_ERROR(WriteKernelFile(dir_ + "/cgroup.subtree_control", "+" + controller));
  return WriteKernelFile(DirOf(component) + "/" + file, value);
}

}  // namespace bulkhead::supervisor
