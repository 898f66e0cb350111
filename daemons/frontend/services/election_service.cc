#include "daemons/frontend/services/recipe.h"
#include "daemons/frontend/services/services.h"
#include "proto/etcd/election.pb.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;
namespace election = v3electionpb;

constexpr const char* kNotLeader = "election: not leader";
constexpr const char* kMissingLeader = "\"leader\" field must be provided";

template <typename Response>
void RespondWithHeader(Recipe& recipe, const pb::ResponseHeader& header) {
  Response response;
  *response.mutable_header() = header;
  recipe.Respond(response);
}

void Campaign(Recipe& recipe, const election::CampaignRequest& request) {
  recipe.WithLease(request.lease(), [&](int64_t lease) {
    const auto elected = [&, lease](const pb::ResponseHeader& /*header*/) {
      election::CampaignResponse response;
      *response.mutable_header() = recipe.joined();
      election::LeaderKey& leader = *response.mutable_leader();
      leader.set_name(request.name());
      leader.set_key(recipe.key());
      leader.set_rev(recipe.create_revision());
      leader.set_lease(lease);
      recipe.Respond(response);
    };
    recipe.Contend(request.name(), lease, &request.value(), kNotLeader, elected);
  });
}

void Proclaim(Recipe& recipe, const election::ProclaimRequest& request) {
  if (!request.has_leader()) return recipe.Fail(kMissingLeader);
  recipe.WithLease(request.leader().lease(), [&](int64_t lease) {
    pb::TxnRequest txn = IfCreatedAt(request.leader().key(), request.leader().rev());
    pb::PutRequest& put = *txn.add_success()->mutable_request_put();
    put.set_key(request.leader().key());
    put.set_value(request.value());
    put.set_lease(lease);
    recipe.Ask<pb::TxnResponse>(kTxnPath, txn, [&](pb::TxnResponse& response) {
      if (!response.succeeded()) return recipe.Fail(kNotLeader);
      RespondWithHeader<election::ProclaimResponse>(recipe, response.header());
    });
  });
}

void Resign(Recipe& recipe, const election::ResignRequest& request) {
  if (!request.has_leader()) return recipe.Fail(kMissingLeader);
  pb::TxnRequest txn = IfCreatedAt(request.leader().key(), request.leader().rev());
  txn.add_success()->mutable_request_delete_range()->set_key(request.leader().key());
  recipe.Ask<pb::TxnResponse>(kTxnPath, txn, [&](pb::TxnResponse& response) {
    RespondWithHeader<election::ResignResponse>(recipe, response.header());
  });
}

election::LeaderResponse Describe(const pb::ResponseHeader& header,
                                  const mvccpb::KeyValue& leader) {
  election::LeaderResponse response;
  *response.mutable_header() = header;
  *response.mutable_kv() = leader;
  return response;
}

void Leader(Recipe& recipe, const election::LeaderRequest& request) {
  recipe.Ask<pb::RangeResponse>(kRangePath, EndOfQueue(request.name(), pb::RangeRequest::ASCEND),
                                [&](pb::RangeResponse& head) {
                                  if (head.kvs().empty()) return recipe.Fail("election: no leader");
                                  recipe.Respond(Describe(head.header(), head.kvs(0)));
                                });
}

void Observe(Recipe& recipe, const election::LeaderRequest& request);

// Reports each value that the leader `key` has from `revision` on, and then looks for the next.
void Follow(Recipe& recipe, const election::LeaderRequest& request, const std::string& key,
            int64_t revision) {
  recipe.Watch(key, {}, revision, [&](pb::WatchResponse& seen) {
    for (const mvccpb::Event& event : seen.events()) {
      if (event.type() == mvccpb::Event::DELETE) return Observe(recipe, request);
      seen.mutable_header()->set_revision(event.kv().mod_revision());
      recipe.Emit(Describe(seen.header(), event.kv()));
    }
    if (seen.canceled()) Observe(recipe, request);
  });
}

void Observe(Recipe& recipe, const election::LeaderRequest& request) {
  const pb::RangeRequest first = EndOfQueue(request.name(), pb::RangeRequest::ASCEND);
  recipe.Ask<pb::RangeResponse>(kRangePath, first, [&, first](pb::RangeResponse& head) {
    const int64_t next_revision = head.header().revision() + 1;
    if (!head.kvs().empty()) {
      recipe.Emit(Describe(head.header(), head.kvs(0)));
      return Follow(recipe, request, head.kvs(0).key(), next_revision);
    }
    // The queue is empty, so its first event is the put of the next leader.
    recipe.Watch(first.key(), first.range_end(), next_revision, [&](pb::WatchResponse& seen) {
      if (seen.canceled()) return Observe(recipe, request);
      Follow(recipe, request, seen.events(0).kv().key(), seen.events(0).kv().mod_revision());
    });
  });
}

}  // namespace

void AddElectionService(Methods& methods, KeyCleaner& key_cleaner, Pool& waiters) {
  const std::string service = "/v3electionpb.Election/";
  methods.Add(service + "Campaign", RecipeFactory(methods, key_cleaner, waiters, Campaign));
  methods.Add(service + "Proclaim", RecipeFactory(methods, key_cleaner, waiters, Proclaim));
  methods.Add(service + "Resign", RecipeFactory(methods, key_cleaner, waiters, Resign));
  methods.Add(service + "Leader", RecipeFactory(methods, key_cleaner, waiters, Leader));
  methods.AddStream(service + "Observe", /*request_stream=*/false,
                    RecipeFactory(methods, key_cleaner, waiters, Observe));
}

}  // namespace bulkhead::frontend
