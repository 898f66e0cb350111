#include "tools/ctl/discovery/registry.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <thread>
#include <utility>

#include "proto/etcd/auth.pb.h"
#include "proto/etcd/kv.pb.h"
#include "shared/api/auth_errors.h"
#include "shared/api/errors.h"
#include "shared/api/ids.h"
#include "shared/base/log.h"
#include "shared/base/quote.h"
#include "shared/base/status.h"
#include "shared/base/url.h"
#include "shared/base/utf8.h"
#include "shared/dial/blocking.h"
#include "shared/dial/credentials.h"
#include "shared/dial/grpc_log.h"
#include "shared/net/resolver.h"
#include "tools/ctl/client/methods.h"
#include "tools/ctl/discovery/http_proxy.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;
using discovery::Job;
using discovery::Members;
using std::chrono::milliseconds;

// Polling is cheap, since a few members read a few keys, and unlike a watch it needs no recovery.
constexpr Duration kPollPause = milliseconds(250);
constexpr Duration kRetryPauseMax = std::chrono::seconds(8);
// Servers close a connection that pings more often than every 5 s.
constexpr Duration kKeepaliveTimeMin = std::chrono::seconds(10);

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat("discovery: ", parts...));
}

// The URL with each of its host's addresses. gRPC's own resolver would spend the whole dial timeout
// on a silent name server, or on an address that drops packets, at every try.
absl::StatusOr<std::vector<Url>> Resolve(const Url& url) {
  if (url.is_unix() || url.host.empty() || url.host.find(':') != std::string::npos) {
    return std::vector{url};
  }
  const net::Resolved addresses = net::LookUpHost(url.host);
  if (!addresses.ok()) return absl::UnavailableError(addresses.status().message());
  std::vector<Url> urls;
  for (const net::IpAddress& address : *addresses) urls.emplace_back(url).host = address.Text();
  return urls;
}

// One connection to one endpoint. A failure that waiting may cure is UNAVAILABLE.
class RegistryClient {
 public:
  explicit RegistryClient(const discovery::Options& options)
      : options_(options), token_(options.auth_token) {}

  absl::Status Open(const std::string& endpoint, const dial::Credentials& credentials) {
    const absl::StatusOr<Url> url = Url::Parse(endpoint);
    RETURN_IF_ERROR(url.status());
    const std::optional<std::string> proxy = ProxyFor(*url);
    const absl::StatusOr<std::vector<Url>> targets = proxy ? std::vector{*url} : Resolve(*url);
    RETURN_IF_ERROR(targets.status());
    auto state = dial::Channel::State::kConnecting;
    for (const Url& target : *targets) {
      channel_.emplace(target.GrpcTarget(), OptionsFor(*url, credentials, proxy));
      state = channel_->AwaitAttempt(Clock::now() + options_.dial_timeout);
      if (state == dial::Channel::State::kReady) break;
    }
    if (state == dial::Channel::State::kConnecting) {
      return absl::UnavailableError("no connection within --discovery-dial-timeout");
    }
    // If the connection failed, the first call says why.
    return options_.user.empty() ? absl::OkStatus() : LogIn();
  }

  absl::Status Get(const pb::RangeRequest& request, pb::RangeResponse& response) {
    return Classify(Call(rpc::kRange, request, response));
  }

  absl::Status Put(const pb::PutRequest& request) {
    pb::PutResponse response;
    return Classify(Call(rpc::kPut, request, response));
  }

 private:
  dial::ChannelOptions OptionsFor(const Url& url, const dial::Credentials& credentials,
                                  const std::optional<std::string>& proxy) const {
    // The target may be an address, but the server is still called by its name.
    const bool renamed = url.is_secure() && !options_.server_name.empty();
    const std::string name = renamed ? options_.server_name : net::Authority(url);
    dial::ChannelOptions options{.tls = credentials.For(url),
                                 .server_name = url.is_secure() ? name : "",
                                 .authority = name,
                                 .http_proxy = proxy.value_or(""),
                                 .keepalive_timeout = options_.keepalive_timeout};
    if (options_.keepalive_time != Duration{})
      options.keepalive_time = std::max(options_.keepalive_time, kKeepaliveTimeMin);
    return options;
  }

  absl::Status Call(const Method& method, const dial::MessageLite& request,
                    dial::MessageLite& response) const {
    return dial::CallAndWait(
        *channel_, method.path,
        {.token = dial::TokenIfAny(token_), .deadline = Clock::now() + options_.request_timeout},
        request, response);
  }

  absl::Status LogIn() {
    pb::AuthenticateRequest request;
    request.set_name(options_.user);
    request.set_password(options_.password);
    pb::AuthenticateResponse response;
    const absl::Status status = Call(rpc::kAuthenticate, request, response);
    if (status.message() == errors::kAuthNotEnabled.text) return absl::OkStatus();
    token_ = response.token();
    return Classify(status);
  }

  // Turns the server's error into UNAVAILABLE, unless trying again cannot help.
  absl::Status Classify(const absl::Status& status) const {
    if (status.ok()) return status;
    const bool is_stale_login =
        absl::IsUnauthenticated(status) || status.message() == errors::kAuthOldRevision.text;
    const bool is_final = is_stale_login
                              ? options_.user.empty()
                              : absl::IsInvalidArgument(status) || absl::IsPermissionDenied(status);
    return is_final ? Refuse("the service refused: ", status.message())
                    : absl::UnavailableError(status.message());
  }

  const discovery::Options& options_;
  std::string token_;
  std::optional<dial::Channel> channel_;
};

// Reads "name=URL,name=URL", with one name.
absl::Status AddMember(const std::string& value, Members& members) {
  std::set<std::string> names;
  std::set<std::string> urls;
  for (const absl::string_view item : absl::StrSplit(absl::StripAsciiWhitespace(value), ',')) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(item, absl::MaxSplits('=', 1));
    const absl::StatusOr<Url> url = Url::Parse(parts.second);
    if (!url.ok()) return Refuse("invalid peer URL: ", url.status().message());
    names.insert(parts.first);
    urls.insert(url->text);
  }
  const std::string& name = *names.begin();
  if (names.size() != 1 || name.empty() || !IsUtf8(name))
    return Refuse("a member registered without one valid name");
  for (const auto& [other, taken] : members) {
    if (other == name)
      return Refuse("two members registered as ", Quote(name),
                    "; give each its own --name, and start again with a new token");
    for (const std::string& url : taken) {
      if (urls.contains(url)) return Refuse("two members registered the duplicate url ", url);
    }
  }
  members[name].assign(urls.begin(), urls.end());
  return absl::OkStatus();
}

class Registrant {
 public:
  explicit Registrant(const Job& job) {
    // The form that Go's path.Join gives.
    const std::string root =
        std::filesystem::path("/_etcd/registry/" + job.options.token + "/").lexically_normal();
    size_request_.set_key(root + "_config/size");
    members_request_.set_key(root + "members/");
    members_request_.set_range_end(root + "members0");
    members_request_.set_sort_target(pb::RangeRequest::CREATE);
    members_request_.set_sort_order(pb::RangeRequest::ASCEND);
    own_.set_key(members_request_.key() + log::Hex(MemberId(job.peer_urls, job.options.token)));
    own_.set_value(job.name + "=" + absl::StrJoin(job.peer_urls, "," + job.name + "="));
  }

  // Returns only with the members or a failure.
  absl::StatusOr<Members> Run(RegistryClient& client) {
    while (true) {
      const absl::StatusOr<size_t> size = ReadSize(client);
      RETURN_IF_ERROR(size.status());
      pb::RangeResponse found;
      RETURN_IF_ERROR(client.Get(members_request_, found));
      std::vector<const mvccpb::KeyValue*> first;
      for (const mvccpb::KeyValue& entry : found.kvs()) {
        // etcd's members skip an entry without "=", and every member must count the same entries.
        if (entry.value().find('=') != std::string::npos && first.size() < *size)
          first.push_back(&entry);
      }
      const auto own = std::find_if(first.begin(), first.end(), [this](const auto* entry) {
        return entry->key() == own_.key();
      });
      if (own == first.end() && first.size() == *size)
        return Refuse("cluster is full: ", *size, " other members registered first");
      if (own == first.end() || (*own)->value() != own_.value()) {
        if (own != first.end() && has_registered_)
          return Refuse("another member registered this one's peer URLs");
        RETURN_IF_ERROR(client.Put(own_));
        has_registered_ = true;
        continue;
      }
      has_registered_ = true;
      if (first.size() == *size) return Parse(first);
      if (std::exchange(last_count_, first.size()) != first.size())
        log::Info("waiting for peers from discovery service",
                  {{"found-peers", first.size()}, {"cluster-size", *size}});
      std::this_thread::sleep_for(kPollPause);
    }
  }

 private:
  absl::StatusOr<size_t> ReadSize(RegistryClient& client) const {
    constexpr const char* kAdvice =
        "; put the number of members in /_etcd/registry/TOKEN/_config/size";
    pb::RangeResponse response;
    RETURN_IF_ERROR(client.Get(size_request_, response));
    if (response.kvs().empty()) return Refuse("size key not found", kAdvice);
    size_t size = 0;
    if (!absl::SimpleAtoi(response.kvs(0).value(), &size) || size == 0)
      return Refuse("size key is bad", kAdvice);
    return size;
  }

  static absl::StatusOr<Members> Parse(const std::vector<const mvccpb::KeyValue*>& entries) {
    Members members;
    for (const mvccpb::KeyValue* entry : entries)
      RETURN_IF_ERROR(AddMember(entry->value(), members));
    return members;
  }

  pb::RangeRequest size_request_;
  pb::RangeRequest members_request_;
  pb::PutRequest own_;
  bool has_registered_ = false;
  size_t last_count_ = 0;
};

}  // namespace

absl::StatusOr<Members> FindMembersInRegistry(const Job& job) {
  const discovery::Options& options = job.options;
  dial::QuietenGrpc();
  net::UseEveryLineOfHostsFile();
  const auto credentials =
      dial::Credentials::Read({options.cert_file, options.key_file, options.ca_file,
                               options.skip_tls_verify, "--discovery-"});
  RETURN_IF_ERROR(credentials.status());
  Registrant registrant(job);
  for (Duration pause = kPollPause;; pause = std::min(2 * pause, kRetryPauseMax)) {
    for (const std::string& endpoint : options.endpoints) {
      RegistryClient client(options);
      const absl::Status opened = client.Open(endpoint, *credentials);
      absl::StatusOr<Members> members = opened.ok() ? registrant.Run(client) : opened;
      if (!absl::IsUnavailable(members.status())) return members;
      log::Warn("retry connecting to discovery service",
                {{"endpoint", endpoint}, {"error", members.status()}});
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace bulkhead::ctl
