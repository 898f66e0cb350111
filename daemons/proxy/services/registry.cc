#include "daemons/proxy/services/registry.h"

#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "proto/etcd/cluster.pb.h"
#include "proto/etcd/kv.pb.h"
#include "proto/etcd/lease.pb.h"
#include "shared/api/parse.h"
#include "shared/base/log.h"
#include "shared/base/prefix_end.h"
#include "shared/base/utf8.h"

namespace bulkhead::proxy {
namespace {

namespace pb = etcdserverpb;
using nlohmann::json;

constexpr Duration kRetryPause = std::chrono::seconds(1);
constexpr Duration kCallTimeout = std::chrono::seconds(5);

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return IsUtf8(name.data()) ? name.data() : "";
}

std::string Dump(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

// Empty if `text` is not a JSON object with such a string.
std::string StringIn(const std::string& text, const char* name) {
  const json object = json::parse(text, nullptr, /*allow_exceptions=*/false);
  const auto found = object.find(name);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

}  // namespace

// A member is asked first, so that only a caller who may list members sees the proxies.
class Registry::Listing : public net::CallHandler {
 public:
  Listing(Registry& registry, net::Call& call)
      : registry_(registry), call_(call), rpc_(registry.upstream_) {}

  void OnMessage(std::string_view message) override {
    rpc_.Ask(kMemberListPath, Caller::Of(call_), message,
             [this](const absl::Status& status, std::string_view bytes) {
               if (!status.ok()) return call_.Finish(status);
               ParseMessage(bytes, list_);
               list_.clear_members();
               registry_.options_.resolver_prefix.empty() ? Respond({}) : ReadProxies();
             });
  }

 private:
  void ReadProxies() {
    pb::RangeRequest request;
    request.set_key(registry_.prefix_);
    request.set_range_end(PrefixEnd(registry_.prefix_));
    request.set_serializable(true);
    rpc_.Ask(kRangePath, Caller::Own(), request.SerializeAsString(),
             [this](const absl::Status& /*status*/, std::string_view bytes) { Respond(bytes); });
  }

  void Respond(std::string_view registrations) {
    pb::RangeResponse range;
    ParseMessage(registrations, range);
    for (const mvccpb::KeyValue& kv : range.kvs())
      Add(StringIn(StringIn(kv.value(), "Metadata"), "name"), StringIn(kv.value(), "Addr"));
    if (list_.members().empty()) Add(HostName(), registry_.options_.advertise_client_url);
    call_.Write({list_.SerializeAsString()});
    call_.Finish(absl::OkStatus());
  }

  void Add(const std::string& name, const std::string& url) {
    if (url.empty()) return;
    pb::Member& member = *list_.add_members();
    member.set_name(name);
    member.add_clienturls(url);
  }

  Registry& registry_;
  net::Call& call_;
  pb::MemberListResponse list_;
  Rpc rpc_;
};

Registry::Registry(Upstream& upstream, const KeySpace& keys)
    : upstream_(upstream),
      options_(upstream.options()),
      prefix_(keys.prefix() + options_.resolver_prefix + "/"),
      rpc_(upstream),
      timer_(upstream.loop(), [this] { Step(); }) {
  if (!options_.resolver_prefix.empty()) timer_.StartAfter({});
}

std::unique_ptr<net::CallHandler> Registry::NewMemberList(net::Call& call) {
  return std::make_unique<Listing>(*this, call);
}

void Registry::Step() {
  if (lease_ == 0) {
    pb::LeaseGrantRequest grant;
    grant.set_ttl(options_.resolver_ttl);
    Ask("/etcdserverpb.Lease/LeaseGrant", grant.SerializeAsString(), [this](auto bytes) {
      pb::LeaseGrantResponse granted;
      ParseMessage(bytes, granted);
      lease_ = granted.id();
      timer_.StartAfter(lease_ == 0 ? kRetryPause : Duration{});
    });
  } else if (!registered_) {
    const std::string& url = options_.advertise_client_url;
    pb::PutRequest put;
    put.set_key(prefix_ + url);
    put.set_value(Dump({{"Op", 0}, {"Addr", url}, {"Metadata", Dump({{"name", HostName()}})}}));
    put.set_lease(lease_);
    Ask("/etcdserverpb.KV/Put", put.SerializeAsString(), [this](auto /*bytes*/) {
      log::Info("registered", {{"key", prefix_ + options_.advertise_client_url}});
      registered_ = true;
      failing_ = false;
      timer_.StartAfter({});
    });
  } else {
    pb::LeaseKeepAliveRequest renew;
    renew.set_id(lease_);
    Ask(kKeepAlivePath, renew.SerializeAsString(), [this](auto bytes) {
      pb::LeaseKeepAliveResponse renewed;
      ParseMessage(bytes, renewed);
      failing_ = false;
      registered_ = renewed.ttl() > 0;
      if (!registered_) lease_ = 0;
      timer_.StartAfter(Duration(std::chrono::seconds(options_.resolver_ttl)) * registered_ / 3);
    });
  }
}

void Registry::Ask(const char* path, const std::string& request,
                   const std::function<void(std::string_view)>& then) {
  const auto done = [this, then](const absl::Status& status, std::string_view response) {
    if (status.ok()) return then(response);
    if (!std::exchange(failing_, true))
      log::Warn("cannot register under --resolver-prefix; retrying", {{"error", status}});
    if (absl::IsNotFound(status)) lease_ = 0;
    timer_.StartAfter(kRetryPause);
  };
  rpc_.Ask(path, Caller::Own(), request, done, upstream_.loop().now() + kCallTimeout);
}

void Registry::Withdraw(const std::function<void()>& done) {
  timer_.Cancel();
  rpc_.Cancel();
  if (lease_ == 0) return done();
  pb::LeaseRevokeRequest revoke;
  revoke.set_id(lease_);
  rpc_.Ask(
      "/etcdserverpb.Lease/LeaseRevoke", Caller::Own(), revoke.SerializeAsString(),
      [done](const absl::Status& /*status*/, std::string_view /*response*/) { done(); },
      upstream_.loop().now() + kCallTimeout);
}

}  // namespace bulkhead::proxy
