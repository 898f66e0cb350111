#include "daemons/frontend/services/recipe.h"
#include "daemons/frontend/services/services.h"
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
    recipe.Contend(request.name(), lease, /*value=*/nullptr, "mutex: session is expired",
                   [&](const pb::ResponseHeader& header) { Grant(recipe, header); });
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

void AddLockService(Methods& methods, KeyCleaner& key_cleaner, Pool& waiters) {
  methods.Add("/v3lockpb.Lock/Lock", RecipeFactory(methods, key_cleaner, waiters, Lock));
  methods.Add("/v3lockpb.Lock/Unlock", RecipeFactory(methods, key_cleaner, waiters, Unlock));
}

}  // namespace bulkhead::frontend
