#include "daemons/frontend/key_queue.h"
#include "daemons/frontend/services.h"
#include "proto/etcd/lock.pb.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;

void Grant(Recipe& recipe, const pb::ResponseHeader& header) {
  v3lockpb::LockResponse response;
  *response.mutable_header() = header;
  response.set_key(recipe.key());
  recipe.Respond(response);
}

void Lock(Recipe& recipe, const v3lockpb::LockRequest& request) {
  recipe.WithLease(request.lease(), [&](int64_t lease) {
    recipe.Enqueue(request.name(), lease, {}, [&](pb::TxnResponse& joined) {
      if (joined.responses(1).response_range().kvs(0).create_revision() ==
          recipe.create_revision()) {
        return Grant(recipe, joined.header());
      }
      recipe.AwaitTurn("mutex: session is expired",
                       [&](pb::RangeResponse& own) { Grant(recipe, own.header()); });
    });
  });
}

void Unlock(Recipe& recipe, const v3lockpb::UnlockRequest& request) {
  pb::DeleteRangeRequest remove;
  remove.set_key(request.key());
  recipe.Ask<pb::DeleteRangeResponse>("/etcdserverpb.KV/DeleteRange", remove,
                                      [&](pb::DeleteRangeResponse& removed) {
                                        v3lockpb::UnlockResponse response;
                                        *response.mutable_header() = removed.header();
                                        recipe.Respond(response);
                                      });
}

}  // namespace

void AddLockService(Methods& methods, DetachedCalls& detached) {
  methods.Add("/v3lockpb.Lock/Lock", RecipeFactory(detached, Lock));
  methods.Add("/v3lockpb.Lock/Unlock", RecipeFactory(detached, Unlock));
}

}  // namespace bulkhead::frontend
