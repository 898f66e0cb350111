#include "daemons/proxy/services/relay.h"

#include <algorithm>
#include <functional>

#include "proto/etcd/cluster.pb.h"
#include "proto/etcd/kv.pb.h"
#include "shared/api/parse.h"
#include "shared/net/refusals.h"

namespace bulkhead::proxy {
namespace {

namespace pb = etcdserverpb;

// The limit on the total size of the requests that members have yet to answer.
constexpr size_t kRequestBytesMax = 512 << 20;
size_t all_request_bytes = 0;

// A Txn with any other operation goes through the log, and so is never behind.
bool HasOnlyRanges(std::string_view txn_bytes) {
  pb::TxnRequest txn;
  const auto is_range = [](const pb::RequestOp& op) { return op.has_request_range(); };
  return ParseMessage(txn_bytes, txn) && std::ranges::all_of(txn.success(), is_range) &&
         std::ranges::all_of(txn.failure(), is_range);
}

class Relay : public net::CallHandler {
 public:
  Relay(Upstream& upstream, const Route& route, net::Call& call)
      : upstream_(upstream), route_(route), call_(call), rpc_(upstream) {}
  ~Relay() override { all_request_bytes -= request_bytes_; }

  void OnMessage(std::string_view message) override {
    if (all_request_bytes > kRequestBytesMax) {
      return call_.Finish(net::Refusal("proxy_request_bytes",
                                       absl::UnavailableError("bulkhead: too many requests")));
    }
    request_bytes_ = message.size();
    all_request_bytes += request_bytes_;
    std::string translated;
    if (!Translate(route_.translation.request, message, translated)) return;
    const Caller caller = Caller::Of(call_);
    if (route_.response_stream) {
      rpc_.Open(route_.path, caller,
                {.on_message =
                     [this](std::string_view response) {
                       Respond(response);
                       rpc_.PauseReading(!call_.HasRoom());
                     },
                 .on_end = [this](const absl::Status& status) { call_.Finish(status); }},
                call_.deadline());
      return rpc_.Write(message, /*is_last=*/true);
    }
    if (route_.ordered) {
      request_ = message;
      revision_min_ = upstream_.revision_max();
    }
    const auto done = std::bind_front(&Relay::OnAnswer, this);
    if (route_.cache != nullptr) reader_ = route_.cache->Read(caller, message, done);
    if (!reader_) rpc_.Ask(route_.path, caller, message, done, call_.deadline());
  }

  void OnRoom() override { rpc_.PauseReading(false); }

 private:
  void OnAnswer(const absl::Status& status, std::string_view response) {
    if (status.ok() && IsBehind(response)) return AwaitMember();
    if (status.ok()) Respond(response);
    call_.Finish(status);
  }

  // Whether the answer is older than one already given. If it still is after AwaitMember, the
  // cluster was restored from a backup, and the answer is accepted.
  bool IsBehind(std::string_view response) const {
    return route_.ordered && awaited_epoch_ != upstream_.epoch() &&
           HeaderOf(response).revision() < revision_min_ &&
           (route_.path == kRangePath || HasOnlyRanges(request_));
  }

  // Makes the member catch up, with a linearizable read that every user may make, and then asks
  // again.
  void AwaitMember() {
    awaited_epoch_ = upstream_.epoch();
    pb::MemberListRequest barrier;
    barrier.set_linearizable(true);
    rpc_.Ask(
        kMemberListPath, Caller::Of(call_), barrier.SerializeAsString(),
        [this](const absl::Status& status, std::string_view /*response*/) {
          if (!status.ok()) return call_.Finish(status);
          rpc_.Ask(route_.path, Caller::Of(call_), request_,
                   std::bind_front(&Relay::OnAnswer, this), call_.deadline());
        },
        call_.deadline());
  }

  bool Translate(const std::function<absl::Status(std::string&)>& change, std::string_view& message,
                 std::string& storage) {
    if (!change) return true;
    storage = message;
    const absl::Status status = change(storage);
    message = storage;
    if (!status.ok()) call_.Finish(status);
    return status.ok();
  }

  void Respond(std::string_view response) {
    std::string translated;
    if (Translate(route_.translation.response, response, translated)) call_.Write({response});
  }

  Upstream& upstream_;
  const Route& route_;
  net::Call& call_;
  size_t request_bytes_ = 0;
  Rpc rpc_;
  std::unique_ptr<ReadCache::Reader> reader_;

  // For an ordered route.
  std::string request_;
  int64_t revision_min_ = 0;
  uint64_t awaited_epoch_ = 0;
};

}  // namespace

std::unique_ptr<net::CallHandler> NewRelay(Upstream& upstream, const Route& route,
                                           net::Call& call) {
  return std::make_unique<Relay>(upstream, route, call);
}

}  // namespace bulkhead::proxy
