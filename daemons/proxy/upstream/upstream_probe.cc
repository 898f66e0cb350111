#include "daemons/proxy/upstream/upstream_probe.h"

#include <string>
#include <utility>
#include <vector>

#include "proto/etcd/cluster.pb.h"
#include "proto/etcd/kv.pb.h"
#include "shared/api/parse.h"
#include "shared/base/log.h"
#include "shared/watch/rules.h"

namespace bulkhead::proxy {
namespace {

namespace pb = etcdserverpb;

constexpr Duration kCheckPause = std::chrono::seconds(1);
constexpr Duration kCallTimeout = std::chrono::seconds(4);

}  // namespace

void CheckHealth(Upstream& upstream, Rpc& rpc, std::function<void(const absl::Status&)> done) {
  pb::RangeRequest request;
  request.set_key("health");
  request.set_count_only(true);
  rpc.Ask(
      kRangePath, {.requires_leader = true, .is_proxy = true}, request.SerializeAsString(),
      [done = std::move(done)](const absl::Status& status, std::string_view /*response*/) {
        done(watch::DescribeRefusal(status) ? absl::OkStatus() : status);
      },
      upstream.loop().now() + kCallTimeout);
}

UpstreamProbe::UpstreamProbe(Upstream& upstream)
    : upstream_(upstream),
      check_(upstream),
      check_timer_(upstream.loop(), [this] { Check(); }),
      sync_(upstream),
      sync_timer_(upstream.loop(), [this] { Sync(); }) {
  check_timer_.StartAfter({});
  if (upstream.options().sync_interval != Duration{}) sync_timer_.StartAfter({});
}

void UpstreamProbe::Check() {
  if (upstream_.endpoint_count() == 1) return check_timer_.StartAfter(kCheckPause);
  CheckHealth(upstream_, check_, [this, url = upstream_.current().text](const auto& status) {
    if (!status.ok() && upstream_.current().text == url) upstream_.FailOver();
    check_timer_.StartAfter(kCheckPause);
  });
}

void UpstreamProbe::Sync() {
  pb::MemberListRequest request;
  request.set_linearizable(true);
  sync_.Ask(
      kMemberListPath, Caller::Own(), request.SerializeAsString(),
      [this](const absl::Status& status, std::string_view bytes) { OnMembers(status, bytes); },
      upstream_.loop().now() + kCallTimeout);
}

void UpstreamProbe::OnMembers(const absl::Status& status, std::string_view bytes) {
  sync_timer_.StartAfter(upstream_.options().sync_interval);
  if (!std::exchange(sync_failing_, !status.ok()) && sync_failing_)
    log::Warn("cannot sync the endpoints; retrying", {{"error", status}});
  pb::MemberListResponse list;
  if (!status.ok() || !ParseMessage(bytes, list)) return;
  std::vector<Url> urls;
  for (const pb::Member& member : list.members()) {
    for (const std::string& text : member.clienturls()) {
      const absl::StatusOr<Url> url = Url::Parse(text);
      // A unix socket is on the member's host, not ours. If we use TLS now, tokens must not start
      // to travel in the clear.
      if (url.ok() && !member.islearner() && !url->is_unix() &&
          (url->is_secure() || !upstream_.current().is_secure()))
        urls.push_back(*url);
    }
  }
  if (!urls.empty()) upstream_.SetEndpoints(urls);
}

}  // namespace bulkhead::proxy
