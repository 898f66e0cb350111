#include "tools/ctl/migration/newcomer.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "proto/etcd/lease.pb.h"
#include "shared/config/config.h"
#include "shared/data_dir/layout.h"
#include "tools/ctl/cli/output.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/client/http_get.h"
#include "tools/ctl/client/parallel.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/progress.h"
#include "tools/ctl/text/user_text.h"

namespace bulkhead::ctl {
namespace {

namespace fs = std::filesystem;
namespace pb = etcdserverpb;
using disk::Path;
using Runs = Newcomer::Runs;

// For the new log's spare segments, and the store's own working space.
constexpr uint64_t kSpareBytes = 256 << 20;
// How quickly a database is converted, if it has large values and if it has small ones.
constexpr uint64_t kBytesPerSecondMax = 400'000'000;
constexpr uint64_t kBytesPerSecondMin = 40'000'000;

uint64_t SizeOf(const Path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  return error ? 0 : size;
}

uint64_t NumberOf(const std::string& text) {
  uint64_t number = 0;
  return absl::SimpleAtoi(text, &number) ? number : 0;
}

Target PeerTarget(const Newcomer::Settings& settings, Duration timeout) {
  Target target;
  ConnectionFlags& flags = target.flags;
  flags.dial_timeout = flags.command_timeout = timeout;
  flags.insecure_skip_tls_verify = settings("peer-auto-tls") == "true";
  if (flags.insecure_skip_tls_verify) return target;
  const std::string own = settings("peer-client-cert-file").empty() ? "peer-" : "peer-client-";
  flags.cert = settings(own + "cert-file");
  flags.key = settings(own + "key-file");
  flags.cacert = settings("peer-trusted-ca-file");
  return target;
}

// A Bulkhead that is still starting refuses the first request.
absl::Status Identify(const Target& target, const std::string& url, Newcomer::Peer& peer) {
  ASSIGN_OR_RETURN(text, BodyOf(HttpGet(target, url, "/version")));
  peer.versions = etcd_files::PeerVersions::Parse(text);
  if (peer.versions.server.empty()) return absl::UnavailableError("it names no version");
  if (peer.versions.mode) {
    peer.runs = Runs::kBulkheadInEtcdMode;
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(reply, HttpGet(target, url, etcd_files::kRaftMessagePath));
  peer.runs = reply.status == etcd_files::kEtcdsAnswerToRaftGet ? Runs::kEtcd : Runs::kBulkhead;
  return absl::OkStatus();
}

// Granting a lease is the only way to ask etcd for the least TTL that it gives.
absl::StatusOr<int64_t> AskLeastTtl(const Target& target, const etcd_files::Member& member) {
  absl::StatusOr<pb::LeaseGrantResponse> lease = absl::UnavailableError("it has no client URL");
  for (const std::string& url : member.client_urls) {
    Target one = target.At(url);
    if (const auto parsed = one.UrlOf(url); parsed.ok() && parsed->is_secure())
      RETURN_IF_ERROR(one.LoadCredentials());
    ASSIGN_OR_RETURN(client, Client::Open(one));
    std::string cause;
    lease = client->Ask<pb::LeaseGrantResponse>(rpc::kLeaseGrant, pb::LeaseGrantRequest(),
                                                {.cause = &cause});
    if (!lease.ok()) continue;
    pb::LeaseRevokeRequest revoke;
    revoke.set_id(lease->id());
    std::ignore =
        client->Ask<pb::LeaseRevokeResponse>(rpc::kLeaseRevoke, revoke, {.cause = &cause});
    return lease->ttl();
  }
  return lease.status();
}

}  // namespace

std::string NameOf(const etcd_files::Member& member) {
  return member.name.empty() ? IdText(member.id) : Printable(member.name);
}

Newcomer::Newcomer(Settings settings, const std::vector<etcd_files::Member>& members,
                   uint32_t minor, Duration timeout)
    : settings_(std::move(settings)), peer_target_(PeerTarget(settings_, timeout)), minor_(minor) {
  for (const etcd_files::Member& member : members) peers_.push_back({.member = member});
  InParallel(peers_.size(), [this](size_t i) {
    Peer& peer = peers_[i];
    for (const std::string& url : peer.member.peer_urls) {
      if (peer.runs != Runs::kUnknown) return;
      peer.problem =
          Printable(absl::StrCat(url, ": ", Identify(peer_target_, url, peer).message()));
    }
  });
  for (const Peer& peer : peers_) {
    if (minor_ == 0 && (peer.runs == Runs::kEtcd || peer.versions.mode))
      minor_ = peer.versions.minor;
  }
}

bool Newcomer::is_late() const {
  const auto count = [this](Runs runs) { return std::ranges::count(peers_, runs, &Peer::runs); };
  return count(Runs::kBulkhead) > 0 && count(Runs::kEtcd) + count(Runs::kBulkheadInEtcdMode) == 0;
}

Path Newcomer::snap_dir() const {
  return Path(settings_("data-dir")) / data_dir::kMemberDir / data_dir::kEtcdSnapDir;
}

Verdict Newcomer::CheckVersions() const {
  for (const Peer& peer : peers_) {
    if (peer.versions.mode && peer.versions.minor != minor_) {
      return Fails(NameOf(peer.member), " has the cluster at version 3.", peer.versions.minor,
                   ", and this member at 3.", minor_, ": let etcd catch up first");
    }
    if (peer.runs != Runs::kEtcd) continue;
    const absl::Status status = etcd_files::CheckPeerRelease(peer.versions.server, minor_);
    if (!status.ok()) {
      return Fails(NameOf(peer.member), ": ", status.message(),
                   "; or stop every etcd member, and swap them all at once");
    }
  }
  return absl::StrCat("the cluster is at 3.", minor_, ", and its patch releases are late enough");
}

absl::Status Newcomer::CompareFlags(const Peer& peer, const Target& client) const {
  const std::string name = NameOf(peer.member);
  Config config;
  config.election_timeout = std::chrono::milliseconds(NumberOf(settings_("election-timeout")));
  const logpb::EtcdMode own =
      etcd_files::ModeOf(minor_, config.LeaseTtlMin().count(), NumberOf(settings_("max-learners")));
  // etcd does not show its --max-learners.
  logpb::EtcdMode theirs = peer.versions.mode.value_or(own);
  if (peer.runs == Runs::kEtcd && !peer.member.is_learner) {
    const absl::StatusOr<int64_t> ttl = AskLeastTtl(client, peer.member);
    if (!ttl.ok()) {
      return absl::UnavailableError(absl::StrCat("cannot compare --election-timeout with that of ",
                                                 name, ": ", ttl.status().message()));
    }
    theirs.set_lease_ttl_min(*ttl);
  }
  if (theirs.lease_ttl_min() != own.lease_ttl_min()) {
    return Fails(name, " gives a lease at least ", theirs.lease_ttl_min(), " s, and these flags ",
                 own.lease_ttl_min(), " s: give every member the same --election-timeout");
  }
  if (theirs.learners_max() == own.learners_max()) return absl::OkStatus();
  return Fails(name, " allows ", theirs.learners_max(), " learners, and these flags ",
               own.learners_max(), ": give every member the same --max-learners");
}

Verdict Newcomer::CheckFlags(const Target& client) const {
  std::vector<absl::Status> statuses(peers_.size());
  InParallel(peers_.size(), [&](size_t i) { statuses[i] = CompareFlags(peers_[i], client); });
  std::ranges::stable_partition(statuses, absl::IsFailedPrecondition);
  for (const absl::Status& status : statuses) RETURN_IF_ERROR(status);
  return "they suit the other members";
}

Verdict Newcomer::CheckSpace() const {
  const Path wal = settings_("wal-dir");
  const uint64_t database = SizeOf(snap_dir() / "db");
  uint64_t log = 0;
  for (const Path& file : disk::List(wal)) log += file.extension() == ".wal" ? SizeOf(file) : 0;
  for (const auto& [dir, needed] :
       {std::pair(snap_dir(), database + log + kSpareBytes), std::pair(wal, log + kSpareBytes)}) {
    std::error_code error;
    const uint64_t free = fs::space(dir, error).available;
    if (error) return Fails("cannot read ", disk::Show(dir), ": ", error.message());
    if (free < needed) {
      return absl::Status(
          dir == wal || free >= database ? absl::StatusCode::kResourceExhausted
                                         : absl::StatusCode::kFailedPrecondition,
          absl::StrCat(disk::Show(dir), " has ", HumanBytes(free), " free, and may need ",
                       HumanBytes(needed), ": make room, or defragment etcd"));
    }
  }
  return absl::StrCat("there is enough; converting ", HumanBytes(database), " should take ",
                      database / kBytesPerSecondMax, " to ", database / kBytesPerSecondMin + 2,
                      " s");
}

}  // namespace bulkhead::ctl
