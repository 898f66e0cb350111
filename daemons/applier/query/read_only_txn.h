#pragma once

#include <memory>

#include "daemons/applier/read/read_job.h"
#include "daemons/applier/state/compares.h"
#include "daemons/applier/state/kv.h"

// Transactions whose operations are all ranges. They are queries, not log entries.
namespace bulkhead::applier {

bool IsReadOnly(const etcdserverpb::TxnRequest& request);

// Builds the response for one outcome of the compares.
absl::Status AnswerBranch(const etcdserverpb::TxnRequest& request, bool succeeded, Store& store,
                          Kv& kv, Response& response);

// A job that finishes `compares`, and then answers. Its view must be of the store as it is now.
std::unique_ptr<ReadJob> NewReadOnlyTxnJob(const etcdserverpb::TxnRequest& request,
                                           Compares compares, Store& store, Kv& kv,
                                           const Header& header);

}  // namespace bulkhead::applier
