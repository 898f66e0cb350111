#include "shared/control/operator.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/time/time.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <filesystem>
#include <fstream>

#include "shared/control/codec.h"
#include "shared/control/protocol.h"

namespace bulkhead::control {

void Fields(OperatorRequest& value, auto&& visit) {
  CODEC_FIELD(version);
  CODEC_FIELD(command);
  CODEC_FIELD(component);
}

void Fields(ComponentStatus& value, auto&& visit) {
  CODEC_FIELD(name);
  CODEC_FIELD(pid);
  CODEC_FIELD(version);
  CODEC_FIELD(state);
  CODEC_FIELD(uptime);
  CODEC_FIELD(restarts);
  CODEC_FIELD(crashes);
  CODEC_FIELD(priorities.nice);
  CODEC_FIELD(priorities.io_class);
  CODEC_FIELD(priorities.io_level);
  CODEC_FIELD(priorities.cpus);
  CODEC_FIELD(priorities.oom_score_adj);
  CODEC_FIELD(priorities.cgroup);
  CODEC_FIELD(priorities.cpu_weight);
  CODEC_FIELD(priorities.io_weight);
  CODEC_FIELD(priorities.memory_max);
}

void Fields(OperatorReply& value, auto&& visit) {
  CODEC_FIELD(version);
  CODEC_FIELD(error);
  CODEC_FIELD(notes);
  CODEC_FIELD(components);
  CODEC_FIELD(text);
}

CODEC_FOR(OperatorRequest);
CODEC_FOR(OperatorReply);

namespace {

constexpr int kBacklog = 64;

// Going through the directory's descriptor avoids the 107-byte limit on a socket's path.
sockaddr_un AddressIn(int runtime_dir) {
  sockaddr_un address{.sun_family = AF_UNIX};
  absl::StrCat("/proc/self/fd/", runtime_dir, "/", kOperatorSocket)
      .copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

Fd NewSocket() { return Fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)); }

Fd OpenDir(const std::string& path) {
  return Fd(open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
}

bool HasOperatorSocket(const Fd& dir) {
  struct stat found {};
  return dir.valid() && fstatat(dir.get(), kOperatorSocket, &found, 0) == 0 &&
         S_ISSOCK(found.st_mode);
}

absl::Status CannotReach(const std::string& place, int error) {
  if (error == ENOENT || error == ENOTDIR || error == ECONNREFUSED)
    return absl::UnavailableError("no member is running " + place);
  if (error == EACCES || error == EPERM)
    return absl::PermissionDeniedError("only its owner may control the member " + place);
  errno = error;
  return ErrnoError("cannot reach the member " + place);
}

}  // namespace

absl::StatusOr<Fd> ListenForOperators(int runtime_dir) {
  Fd listener = NewSocket();
  const sockaddr_un address = AddressIn(runtime_dir);
  unlinkat(runtime_dir, kOperatorSocket, 0);
  if (!listener.valid() ||
      bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      fchmodat(runtime_dir, kOperatorSocket, 0600, 0) != 0 ||
      listen(listener.get(), kBacklog) != 0) {
    return ErrnoError("cannot open the operator's socket");
  }
  return listener;
}

absl::StatusOr<MemberClient> MemberClient::ForDataDir(const std::string& data_dir) {
  const std::string place = "in " + data_dir;
  // A member that release 0.1.0 started has its sockets there. Any later
  // release removes that directory when it starts a member.
  Fd dir = OpenDir(data_dir + "/run");
  if (!HasOperatorSocket(dir)) dir = OpenDir(data_dir + "/member/run");
  if (!dir.valid()) return CannotReach(place, errno);
  return MemberClient(std::move(dir), place);
}

absl::StatusOr<MemberClient> MemberClient::ForPid(pid_t pid) {
  const std::string place = absl::StrCat("as process ", pid);
  std::error_code error;
  for (std::filesystem::directory_iterator file(absl::StrCat("/proc/", pid, "/fd"), error), end;
       !error && file != end; file.increment(error)) {
    Fd dir = OpenDir(file->path());
    if (HasOperatorSocket(dir)) return MemberClient(std::move(dir), place);
  }
  return CannotReach(place, error ? error.value() : ENOENT);
}

absl::StatusOr<MemberClient> MemberClient::ForOnlyMember() {
  std::vector<pid_t> supervisors;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end;
       entry.increment(error)) {
    pid_t pid = 0;
    std::string name;
    if (!absl::SimpleAtoi(entry->path().filename().string(), &pid)) continue;
    std::getline(std::ifstream(entry->path() / "comm"), name);
    if ((name == "bulkhead" || name == "etcd") && ForPid(pid).ok()) supervisors.push_back(pid);
  }
  if (supervisors.size() == 1) return ForPid(supervisors.front());
  if (supervisors.empty()) {
    return absl::UnavailableError(
        "found no member on this host; run this as root or as the member's user, or give "
        "--data-dir");
  }
  return absl::InvalidArgumentError(
      "several members run here; give --data-dir, or --pid with one of " +
      absl::StrJoin(supervisors, ", "));
}

absl::StatusOr<OperatorReply> MemberClient::Ask(const OperatorRequest& request,
                                                Duration timeout) const {
  const Fd connection = NewSocket();
  const sockaddr_un address = AddressIn(runtime_dir_.get());
  if (connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    return CannotReach(place_, errno);
  std::string bytes = Encode(request);
  // A member that refuses us closes without reading the request, and its reply says why.
  if (send(connection.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) < 0 && errno != EPIPE &&
      errno != ECONNRESET) {
    return CannotReach(place_, errno);
  }

  pollfd wanted{.fd = connection.get(), .events = POLLIN};
  const int64_t millis = std::chrono::ceil<std::chrono::milliseconds>(timeout).count();
  if (poll(&wanted, 1, static_cast<int>(std::clamp<int64_t>(millis, 0, INT_MAX))) == 0) {
    return absl::DeadlineExceededError(
        absl::StrCat("the member ", place_, " did not answer within ",
                     absl::FormatDuration(absl::FromChrono(timeout))));
  }
  bytes.resize(kOperatorMessageBytesMax);
  ssize_t size = recv(connection.get(), bytes.data(), bytes.size(), 0);
  if (size < 0 && errno == ECONNRESET) size = recv(connection.get(), bytes.data(), bytes.size(), 0);
  if (size <= 0)
    return absl::UnavailableError("the member " + place_ + " stopped before answering");
  bytes.resize(size);
  std::optional<OperatorReply> reply = Decode<OperatorReply>(bytes);
  if (!reply || reply->version != kOperatorVersion) {
    return absl::FailedPreconditionError(
        "the member " + place_ + " speaks another protocol; use the bulkheadctl of its release");
  }
  return *std::move(reply);
}

}  // namespace bulkhead::control
