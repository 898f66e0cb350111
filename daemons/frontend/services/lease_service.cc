#include <deque>

#include "daemons/frontend/caller/callers.h"
#include "daemons/frontend/request/unary.h"
#include "daemons/frontend/services/services.h"
#include "proto/bulkhead/ipc.pb.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/api/parse.h"
#include "shared/base/check.h"
#include "shared/base/random.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;
using Entry = pb::InternalRaftRequest;
using ipcpb::Query;

constexpr uint64_t kGrantCostBytes = 64;
// The most renewals in flight on one stream. Beyond that, flow control holds the client back.
constexpr size_t kRenewalsInFlightMax = 512;

// The leader's response, with this member's header.
template <typename Response>
Response AsOurs(const MemberState& member, std::string_view bytes) {
  Response response;
  CHECK(ParseMessage(bytes, response));
  member.FillHeader(*response.mutable_header());
  return response;
}

absl::Status Grant(Unary& unary, pb::LeaseGrantRequest request, uint64_t& counter) {
  if (!unary.FitsQuota(kGrantCostBytes)) return unary.RefuseForSpace();
  constexpr int kCounterBits = 48;
  while (request.id() == 0) {
    const uint64_t id = unary.context().member.role().member_id << kCounterBits |
                        (++counter & ((uint64_t{1} << kCounterBits) - 1));
    request.set_id(static_cast<int64_t>(id & INT64_MAX));
  }
  // Raised here, because what an entry does must not depend on the flags of whoever applies it.
  const auto ttl_min = unary.context().config.LeaseTtlMin();
  request.set_ttl(std::max<int64_t>(request.ttl(), ttl_min.count()));
  return unary.ProposeAsUser(Entry::kLeaseGrantFieldNumber, request.SerializeAsString());
}

absl::Status Revoke(Unary& unary, const pb::LeaseRevokeRequest& /*request*/,
                    std::string_view bytes) {
  return unary.ProposeAsUser(Entry::kLeaseRevokeFieldNumber, bytes);
}

absl::Status TimeToLive(Unary& unary, const pb::LeaseTimeToLiveRequest& request,
                        std::string_view /*bytes*/) {
  unary.Then([](Unary& self, std::string_view answer) {
    return self.Respond(AsOurs<pb::LeaseTimeToLiveResponse>(self.context().member, answer));
  });
  return unary.Ask(Route::kLeaderCall, Query::kLeaseTimeToLiveFieldNumber,
                   request.SerializeAsString());
}

// Renews many leases at once, and answers in the order asked.
class KeepAliveStream : public net::CallHandler {
 public:
  KeepAliveStream(const MemberState& member, RequestTable& requests, Callers& callers,
                  net::Call& call)
      : member_(member), requests_(requests), callers_(callers), call_(call) {}

  void OnMessage(std::string_view message) override {
    pb::LeaseKeepAliveRequest request;
    absl::Status status = ParseRequest(message, request);
    if (status.ok()) {
      request.DiscardUnknownFields();
      status = callers_.Ask(renewals_.emplace_back(*this).request, call_, Route::kLeaderCall,
                            Query::kLeaseKeepAliveFieldNumber, request.SerializeAsString());
    }
    if (!status.ok()) return call_.Finish(status);
    Advance();
  }

  void OnHalfClose() override {
    half_closed_ = true;
    Advance();
  }

  void OnRoom() override { Advance(); }

 private:
  struct Renewal {
    explicit Renewal(KeepAliveStream& stream)
        : request(
              stream.requests_,
              [this, &stream](const Reply& reply) { stream.OnReply(*this, reply); },
              stream.call_.account(), Urgency::kUrgent) {}

    Request request;
    std::string response;  // Never empty once it has come.
  };

  void OnReply(Renewal& renewal, const Reply& reply) {
    if (!reply.status.ok()) return call_.Finish(reply.status);
    renewal.response = AsOurs<pb::LeaseKeepAliveResponse>(member_, reply.bytes).SerializeAsString();
    Advance();
  }

  void Advance() {
    for (; !renewals_.empty() && !renewals_.front().response.empty(); renewals_.pop_front()) {
      call_.Write({renewals_.front().response});
    }
    if (half_closed_ && renewals_.empty()) return call_.Finish(absl::OkStatus());
    call_.PauseReading(renewals_.size() >= kRenewalsInFlightMax || !call_.HasRoom());
  }

  const MemberState& member_;
  RequestTable& requests_;
  Callers& callers_;
  net::Call& call_;
  std::deque<Renewal> renewals_;
  bool half_closed_ = false;
};

}  // namespace

void AddLeaseService(Methods& methods) {
  const std::string service = "/etcdserverpb.Lease/";
  // etcd starts its counter from the clock, which front ends that start together would share.
  const auto counter = std::make_shared<uint64_t>(RandomId());
  AddUnary<pb::LeaseGrantRequest>(
      methods, service + "LeaseGrant",
      [counter](Unary& unary, const pb::LeaseGrantRequest& request, std::string_view /*bytes*/) {
        return Grant(unary, request, *counter);
      });
  AddUnary<pb::LeaseRevokeRequest>(methods, service + "LeaseRevoke", Revoke);
  AddUnary<pb::LeaseTimeToLiveRequest>(methods, service + "LeaseTimeToLive", TimeToLive);
  AddRelay<pb::LeaseLeasesRequest>(methods, service + "LeaseLeases", Route::kLocalQuery,
                                   Query::kLeaseLeasesFieldNumber);
  methods.AddStream(service + "LeaseKeepAlive", /*request_stream=*/true,
                    [&context = methods.context()](net::Call& call) {
                      return std::make_unique<KeepAliveStream>(context.member, context.requests,
                                                               context.callers, call);
                    });
}

}  // namespace bulkhead::frontend
