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

#include "proto/etcd/cluster.pb.h"
#include "proto/etcd/maintenance.pb.h"
#include "shared/base/status.h"
#include "shared/disk/paths.h"
#include "shared/etcd_files/checksums.h"
#include "shared/etcd_files/database.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/client/parallel.h"
#include "tools/ctl/offline/scratch_dir.h"
#include "tools/ctl/offline/source.h"
#include "tools/ctl/snapshot/snapshot.h"
#include "tools/ctl/text/console.h"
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
    return WriteWhole(file_.get(), blob, path_);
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
  TakeHangUpForStop();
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

// A member that answers a linearizable read has every write that was acknowledged before, and its
// store is in service. Followers come first, to spare the leader.
absl::Status SaveFromHealthiest(const Target& target, const std::string& path) {
  const std::vector<std::string>& endpoints = target.flags.endpoints;
  std::vector<absl::StatusOr<pb::StatusResponse>> health(endpoints.size());
  InParallel(endpoints.size(), [&](size_t i) {
    std::string cause;
    pb::MemberListRequest list;
    list.set_linearizable(true);
    const Target one = target.At(endpoints[i]);
    const auto members =
        AskOnce<pb::MemberListResponse>(one, rpc::kMemberList, list, {.cause = &cause});
    health[i] = members.ok()
                    ? AskOnce<pb::StatusResponse>(one, rpc::kStatus, pb::StatusRequest())
                    : absl::UnavailableError(cause.empty() ? members.status().message() : cause);
  });
  std::vector<std::string> healthy;
  uint64_t cluster_id = 0;
  for (size_t i = 0; i < endpoints.size(); ++i) {
    if (!health[i].ok()) {
      Warn(absl::StrCat("passing over ", endpoints[i], ": ", health[i].status().message()));
      continue;
    }
    const pb::ResponseHeader& header = health[i]->header();
    if (cluster_id != 0 && cluster_id != header.cluster_id())
      return absl::InvalidArgumentError("the endpoints belong to different clusters");
    cluster_id = header.cluster_id();
    healthy.insert(health[i]->leader() == header.member_id() ? healthy.end() : healthy.begin(),
                   endpoints[i]);
  }
  absl::Status status = absl::UnavailableError("no endpoint is healthy and up to date");
  for (const std::string& endpoint : healthy) {
    std::cerr << "saving from " << endpoint << '\n';
    status = Save(target.At(endpoint), path);
    if (status.ok() || &endpoint == &healthy.back()) break;
    Warn(std::string(status.message()));
  }
  return status;
}

struct Flags {
  bool pick = false;
  std::string path;
  std::string data_dir;
  std::string archive;
  SourceFlags source;
};

absl::Status SaveFromFiles(const Flags& flags) {
  if (flags.data_dir.empty() == flags.archive.empty())
    return BadArguments("give either --data-dir or --archive with these flags");
  ASSIGN_OR_RETURN(arguments, flags.archive.empty() ? flags.source.OfMember(flags.data_dir)
                                                    : flags.source.OfArchive(flags.archive));
  std::error_code ignored;
  const disk::Path path = std::filesystem::absolute(flags.path, ignored);
  // Beside the file, since that is where there must be room.
  ScratchDir scratch;
  RETURN_IF_ERROR(scratch.MakeAt(path.string() + ".scratch"));
  const disk::Path draft = scratch.path() / "snapshot.db";
  arguments.emplace("output", draft);
  RETURN_IF_ERROR(offline::Run("bulkhead-apply", "export-snapshot", scratch.path(), arguments,
                               ProgressMeter(std::chrono::seconds(2)).Listener()));
  if (fsync(Fd(open(draft.c_str(), O_RDONLY | O_CLOEXEC)).get()) != 0)
    return ErrnoError("cannot sync " + disk::Show(draft));
  RETURN_IF_ERROR(disk::Move(draft, path));
  std::cout << "Snapshot saved at " << flags.path << '\n';
  return absl::OkStatus();
}

}  // namespace

void AddSnapshotSave(Command snapshot) {
  const auto flags = std::make_shared<Flags>();
  Command command = snapshot.Add("save", "Fetch one member's snapshot, and check its SHA-256.");
  command.Required("file", flags->path, "Where to put it.")
      .Option("--pick", flags->pick,
              "Of several endpoints, use one that is healthy and up to date.")
      .Option("--data-dir", flags->data_dir,
              "Make it from this stopped member's files instead, which stay as they are.")
      .NotEmpty()
      .Option("--archive", flags->archive, "Make it from this archive instead.")
      .NotEmpty();
  flags->source.AddTo(command, "--wal-dir");
  command.Does([flags](const Globals& globals) {
    if (!flags->data_dir.empty() || !flags->archive.empty() || flags->source.any())
      return SaveFromFiles(*flags);
    ASSIGN_OR_RETURN(target, Target::Resolve(globals.connection));
    const bool picks = flags->pick && target.flags.endpoints.size() > 1;
    return OrExit(kExitInterrupted, (picks ? SaveFromHealthiest : Save)(target, flags->path));
  });
}

}  // namespace bulkhead::ctl
