#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <fcntl.h>
#include <grpcpp/grpcpp.h>
#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <iostream>

#include "proto/etcd/maintenance_service.grpc.pb.h"
#include "shared/base/status.h"
#include "shared/disk/paths.h"
#include "shared/etcd_files/checksums.h"
#include "shared/etcd_files/database.h"
#include "tools/ctl/connection.h"
#include "tools/ctl/progress.h"
#include "tools/ctl/snapshot.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;
using etcd_files::Sha256;

std::atomic<const char*> unfinished_file = nullptr;

void RemoveUnfinishedAndDie(int number) {
  if (const char* path = unfinished_file) unlink(path);
  (void)signal(number, SIG_DFL);
  (void)raise(number);
}

// Writes a snapshot, and checks that it ends in the digest of the rest.
class Receiver {
 public:
  Receiver(const Fd& file, const std::string& path) : file_(file), path_(path) {}

  uint64_t bytes() const { return bytes_; }

  absl::Status Add(std::string_view blob) {
    bytes_ += blob.size();
    tail_.append(blob);
    const size_t hashed = tail_.size() - std::min(tail_.size(), Sha256::kBytes);
    digest_.Add(std::string_view(tail_).substr(0, hashed));
    tail_.erase(0, hashed);
    while (!blob.empty()) {
      const ssize_t written = write(file_.get(), blob.data(), blob.size());
      if (written < 0 && errno != EINTR) return ErrnoError("cannot write " + path_);
      if (written > 0) blob.remove_prefix(static_cast<size_t>(written));
    }
    return absl::OkStatus();
  }

  absl::Status Finish() {
    if (!etcd_files::HasDigest(bytes_) || digest_.Finish() != tail_) {
      return absl::DataLossError(
          absl::StrCat("the ", bytes_, " bytes received do not end in their sha256 checksum"));
    }
    return fsync(file_.get()) == 0 ? absl::OkStatus() : ErrnoError("cannot sync " + path_);
  }

 private:
  const Fd& file_;
  const std::string& path_;
  uint64_t bytes_ = 0;
  Sha256 digest_;
  std::string tail_;
};

// Returns the storage version, which is empty before etcd 3.6.
absl::StatusOr<std::string> Fetch(const Connection& connection, Duration timeout,
                                  Receiver& receiver) {
  grpc::ClientContext context;
  connection.Prepare(context, timeout);
  const auto stream = pb::Maintenance::NewStub(connection.channel())->Snapshot(&context, {});
  ProgressMeter meter;
  std::string version;
  absl::Status status;
  bool finished = false;
  for (pb::SnapshotResponse response; status.ok() && stream->Read(&response);) {
    status = receiver.Add(response.blob());
    version = response.version();
    if (!finished) {
      meter.Show("fetching the snapshot", receiver.bytes(),
                 receiver.bytes() + response.remaining_bytes());
    }
    finished = response.remaining_bytes() == 0;
  }
  if (!status.ok()) context.TryCancel();
  status.Update(FromGrpc(stream->Finish()));
  RETURN_IF_ERROR(status);
  RETURN_IF_ERROR(receiver.Finish());
  return version;
}

absl::Status Save(const ConnectionFlags& flags, const std::string& path) {
  const std::vector<std::string> endpoints = Endpoints(flags);
  if (endpoints.size() != 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("snapshot must be requested to one selected node, not multiple [",
                     absl::StrJoin(endpoints, " "), "]"));
  }
  const absl::StatusOr<Connection> connection = Connection::Open(flags, endpoints.front());
  RETURN_IF_ERROR(connection.status());

  const std::string draft = path + ".part";
  const Fd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!file.valid()) return ErrnoError("cannot create " + draft);
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return absl::FailedPreconditionError("another process is saving to " + path);
  }
  unfinished_file = draft.c_str();
  const absl::Cleanup remove_draft = [] {
    if (const char* unfinished = unfinished_file.exchange(nullptr)) unlink(unfinished);
  };
  for (const int number : {SIGINT, SIGTERM}) (void)signal(number, RemoveUnfinishedAndDie);
  if (ftruncate(file.get(), 0) != 0) return ErrnoError("cannot write " + draft);

  Receiver receiver(file, draft);
  const absl::StatusOr<std::string> version = Fetch(*connection, flags.command_timeout, receiver);
  RETURN_IF_ERROR(version.status());
  std::error_code ignored;
  RETURN_IF_ERROR(disk::Move(std::filesystem::absolute(draft, ignored),
                             std::filesystem::absolute(path, ignored)));
  unfinished_file = nullptr;
  std::cout << "Snapshot saved at " << path << '\n';
  if (!version->empty()) std::cout << "Server version " << *version << '\n';
  return absl::OkStatus();
}

}  // namespace

void AddSnapshotSave(Command snapshot) {
  const auto path = std::make_shared<std::string>();
  snapshot.Add("save", "Fetch one member's snapshot, and check its SHA-256.")
      .Required("file", *path, "Where to put it.")
      .Does([path](const Globals& globals) { return Save(globals.connection, *path); });
}

}  // namespace bulkhead::ctl
