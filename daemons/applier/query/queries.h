#pragma once

#include <string_view>

#include "daemons/applier/compaction/compactor.h"
#include "daemons/applier/leader/lease_keeper.h"
#include "daemons/applier/link/front_ends.h"
#include "daemons/applier/link/raft_link.h"
#include "daemons/applier/query/lease_reads.h"
#include "daemons/applier/query/load_surveys.h"
#include "daemons/applier/query/query_guard.h"
#include "daemons/applier/query/read_scheduler.h"
#include "daemons/applier/state/state_machine.h"
#include "proto/bulkhead/ipc.pb.h"
#include "shared/config/config.h"

namespace bulkhead::applier {

// Answers each kind of ipcpb.Query from the state as it is now.
class Queries {
 public:
  struct Parts {
    const Config& config;
    const RaftLink& raft;
    StateMachine& state;
    FrontEnds& front_ends;
    ReadScheduler& reads;
    Compactor& compactor;
    LeaseKeeper& lease_keeper;
    TokenKeeper& token_keeper;
    LoadSurveys& load_surveys;
  };

  explicit Queries(const Parts& parts)
      : parts_(parts),
        guard_(parts.state, parts.token_keeper),
        lease_lister_(parts.state.leases(), parts.lease_keeper) {}

  void Answer(const Requester& requester, std::string_view query);
  void AnswerLeaderCall(const ipc::RoutedQuery& from, std::string_view query);
  // Nothing unless the leader call is a renewal.
  static std::optional<int64_t> RenewedLease(std::string_view query);
  // For a renewal that none of the entries before it can affect. Returns false if it must wait for
  // them all the same.
  bool AnswerRenewalEarly(const ipc::RoutedQuery& from, std::string_view query);

 private:
  // Either returns an error for the caller, or arranges for the answer to be sent.
  absl::Status ServeLeaderCall(const ipc::RoutedQuery& from, std::string_view query);
  absl::Status ServeLeaseCall(const ipc::RoutedQuery& from, std::string_view query);
  absl::Status Dispatch(const Requester& requester, std::string_view query);
  // Parses `body` into `request` and gives it to Serve.
  template <typename Request>
  absl::Status Run(const Requester& requester, std::string_view body, Request&& request);

  // Each either returns an error for the requester, or arranges for the answer to be sent.
  absl::Status Serve(const Requester& requester, const etcdserverpb::RangeRequest& request);
  absl::Status Serve(const Requester& requester, const etcdserverpb::TxnRequest& request);
  absl::Status Serve(const Requester& requester, const ipcpb::History& request);
  absl::Status Serve(const Requester& requester, const etcdserverpb::HashKVRequest& request);
  absl::Status Serve(const Requester& requester, const etcdserverpb::AlarmRequest& request);
  absl::Status RangeStream(const Requester& requester, std::string_view body);
  absl::Status DiskUsage(const Requester& requester, std::string_view body);
  absl::Status Defragment(const Requester& requester);
  absl::Status ListLeases(const Requester& requester);
  void Status(const Requester& requester);

  // Sends `response_`.
  void Respond(const Requester& requester);
  Header MakeHeader() const { return parts_.raft.MakeHeader(parts_.state.store().revision()); }
  const Progress& progress() const { return parts_.state.store().progress(); }

  const Parts parts_;
  QueryGuard guard_;
  LeaseLister lease_lister_;
  Response response_;
  etcdserverpb::RangeRequest range_;
  etcdserverpb::TxnRequest txn_;
};

}  // namespace bulkhead::applier
