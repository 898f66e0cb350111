#include "daemons/raft/transport/peer_routes.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>

#include "shared/api/versions.h"
#include "shared/base/log.h"

namespace bulkhead::raft {
namespace {

constexpr std::string_view kText = "text/plain; charset=utf-8";
constexpr std::string_view kJson = "application/json";

// etcd answers any method here, and does not label the answer as JSON.
void ServeProbe(net::HttpExchange& exchange) {
  const std::string now =
      absl::FormatTime("%Y-%m-%dT%H:%M:%E*SZ", absl::Now(), absl::UTCTimeZone());
  exchange.Respond(200, kText, absl::StrCat(R"({"OK":true,"Now":")", now, "\"}\n"));
}

}  // namespace

void ServeMembers(const Node& node, net::HttpExchange& exchange) {
  const uint64_t cluster_id = node.Describe().cluster_id();
  if (cluster_id == 0) return exchange.Respond(503, kText, "the member is starting\n");
  std::vector<std::string> members;
  for (const etcd_files::Member& member : node.ListMembers()) members.push_back(member.ToJson());
  exchange.AddHeader("X-Etcd-Cluster-Id", log::Hex(cluster_id));
  exchange.Respond(200, kJson, absl::StrCat("[", absl::StrJoin(members, ","), "]\n"));
}

void ServePeerRoute(const Node& node, net::HttpExchange& exchange) {
  const std::string& path = exchange.request().path;
  if (path == "/raft/probing") {
    ServeProbe(exchange);
  } else if (path != "/version" && path != "/members") {
    exchange.Respond(404, kText, "404 page not found\n");
  } else if (exchange.request().method != "GET") {
    exchange.AddHeader("Allow", "GET");
    exchange.Respond(405, kText, "Method Not Allowed\n");
  } else if (path == "/members") {
    ServeMembers(node, exchange);
  } else {
    exchange.Respond(200, kJson, VersionJson(node.downgraded()));
  }
}

}  // namespace bulkhead::raft
