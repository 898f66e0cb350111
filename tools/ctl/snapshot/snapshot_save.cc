#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <iostream>

#include "proto/etcd/maintenance.pb.h"
#include "shared/base/status.h"
#include "shared/disk/paths.h"
#include "shared/etcd_files/checksums.h"
#include "shared/etcd_files/database.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/snapshot/snapshot.h"
#include "tools/ctl/text/progress.h"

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
absl::StatusOr<std::string> Fetch(Client& client, Receiver& receiver) {
  ProgressMeter meter;
  std::string version;
  bool finished = false;
  pb::SnapshotResponse response;
  const auto take = [&] {
    RETURN_IF_ERROR(receiver.Add(response.blob()));
    version = response.version();
    if (!finished) {
      meter.Show("fetching the snapshot", receiver.bytes(),
                 receiver.bytes() + response.remaining_bytes());
    }
    finished = response.remaining_bytes() == 0;
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(
      client.Call(rpc::kSnapshot, pb::SnapshotRequest(), response, {.on_message = take}));
  RETURN_IF_ERROR(receiver.Finish());
  return version;
}

absl::Status Save(const Target& target, const std::string& path) {
  const std::vector<std::string>& endpoints = target.flags.endpoints;
  if (endpoints.size() != 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("snapshot must be requested to one selected node, not multiple [",
                     absl::StrJoin(endpoints, " "), "]"));
  }
  const auto client = Client::Open(target);
  if (!client.ok()) return Exit(kExitInterrupted, std::string(client.status().message()));
  // A backup job that waited for a dead member to return would never report its failure.
  RETURN_IF_ERROR((*client)->Connect());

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
  const absl::StatusOr<std::string> version = Fetch(**client, receiver);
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
      .Does([path](const Globals& globals) {
        ASSIGN_OR_RETURN(target, Target::Resolve(globals.connection));
        return OrExit(kExitInterrupted, Save(target, *path));
      });
}

}  // namespace bulkhead::ctl
