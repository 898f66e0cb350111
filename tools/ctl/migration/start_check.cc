#include <absl/strings/str_cat.h>

#include <algorithm>

#include "shared/dial/grpc_log.h"
#include "shared/etcd_files/database.h"
#include "shared/offline/job.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/migration/migration.h"
#include "tools/ctl/migration/newcomer.h"

namespace bulkhead::ctl {
namespace {

// The conversion has more to say about a database that cannot be read.
etcd_files::Summary ReadSummary(const std::string& snap_dir) {
  const auto database = bolt::Reader::Open(snap_dir + "/db");
  if (!database.ok()) return {};
  return etcd_files::Summary::Read(*database).value_or(etcd_files::Summary());
}

// Members that do not answer stop nothing, since they may all be swapped at once. The conversion
// looks for v2 keys as it reads the log.
absl::Status CheckAdoption(offline::Job& job) {
  dial::QuietenGrpc();
  const etcd_files::Summary summary = ReadSummary(job.directory());
  const std::vector<std::string> own_urls = job.All("peer-url");
  std::vector<etcd_files::Member> others;
  for (const auto& [id, member] : summary.members.current) {
    if (std::ranges::find_first_of(member.peer_urls, own_urls) == member.peer_urls.end())
      others.push_back(member);
  }
  const Newcomer newcomer([&job](const std::string& name) { return job.Text(name); }, others,
                          summary.cluster_minor,
                          std::chrono::milliseconds(job.Number("election-timeout")));
  RETURN_IF_ERROR(newcomer.CheckVersions().status());
  for (const Verdict& verdict :
       {newcomer.CheckFlags(newcomer.peer_target()), newcomer.CheckSpace()}) {
    if (absl::IsFailedPrecondition(verdict.status())) return verdict.status();
    if (!verdict.ok()) offline::Warn(ToStd(verdict.status().message()));
  }
  bool has_running_peer = false;
  for (const Newcomer::Peer& peer : newcomer.peers()) {
    if (peer.runs == Newcomer::Runs::kUnknown)
      offline::Warn(absl::StrCat("cannot ask ", NameOf(peer.member), " at ", peer.problem));
    has_running_peer |= peer.runs == Newcomer::Runs::kEtcd || peer.versions.mode;
  }
  if (has_running_peer) offline::Tell("peers-minor", newcomer.minor());
  if (newcomer.is_late()) offline::Tell("finished-peers", 1);
  return absl::OkStatus();
}

}  // namespace

std::optional<int> ServeStartCheck(int argc, char** argv) {
  return offline::Serve(argc, argv, {{"check-adoption", CheckAdoption}});
}

}  // namespace bulkhead::ctl
