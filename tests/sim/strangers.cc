#include "tests/sim/strangers.h"

#include <memory>

#include "daemons/frontend/services/services.h"
#include "daemons/frontend/watch/watch_stream.h"
#include "proto/etcd/cluster.pb.h"
#include "proto/etcd/kv.pb.h"
#include "proto/etcd/lease.pb.h"
#include "proto/etcd/maintenance.pb.h"
#include "proto/etcd/watch.pb.h"
#include "shared/api/errors.h"
#include "shared/api/parse.h"

namespace bulkhead::sim {
namespace {

namespace pb = etcdserverpb;

constexpr size_t kCallsMax = 8;

// The oldest state that a call may be judged by.
enum class Floor : uint8_t {
  kCluster,          // All that any member had applied when it began.
  kClusterOrServed,  // The same, unless its member has been without a leader since.
  kServed,           // All that its own member had applied.
};

}  // namespace

class Strangers::Call : public net::Call {
 public:
  Call(Strangers& owner, bool as_guest, Floor floor)
      : owner_(owner),
        as_guest_(as_guest),
        floor_(floor),
        cluster_index_(owner.checker_.last_applied()),
        served_index_(owner.served_) {}

  void Start(const std::string& method, const google::protobuf::MessageLite& request) {
    is_watch_ = method == "Watch/Watch";
    handler_ = owner_.methods_.table().at("/etcdserverpb." + method).start(*this);
    if (!finished_) handler_->OnMessage(request.SerializeAsString());
  }

  bool finished() const { return finished_; }
  void OnLeaderless() {
    if (floor_ == Floor::kClusterOrServed) floor_ = Floor::kServed;
  }

 private:
  std::optional<std::string_view> Metadata(std::string_view /*key*/) const override { return {}; }
  std::string_view CommonName() const override { return as_guest_ ? kGuest : ""; }
  TimePoint deadline() const override { return TimePoint::max(); }
  void BeginMessage(size_t /*size*/) override { OnLetIn(); }
  void WritePart(std::string_view /*bytes*/) override {}
  bool HasRoom() override { return true; }
  void PauseReading(bool /*paused*/) override {}

  void Write(std::initializer_list<std::string_view> parts) override {
    if (finished_) return;
    if (!is_watch_) return OnLetIn();
    std::string bytes;
    for (const std::string_view part : parts) bytes.append(part);
    pb::WatchResponse response;
    owner_.checker_.Expect(ParseMessage(bytes, response), "a response is well formed");
    finished_ = response.canceled();
    if (!response.cancel_reason().empty())
      owner_.simulator_.Count(response.created() ? "stranger refused" : "watcher lost its right");
    if (response.created() && !response.canceled()) OnLetIn();
    for (const mvccpb::Event& event : response.events()) {
      // Across a gap, a right that was lost and given back looks as if it had stayed.
      const Index index = owner_.checker_.IndexOf(event.kv().mod_revision());
      owner_.checker_.Expect(owner_.checker_.auth().WasLetIn(as_guest_, index, owner_.served_),
                             "a watcher gets no event from after it lost its right", index);
    }
  }

  void Finish(const absl::Status& status) override {
    if (std::exchange(finished_, true)) return;
    if (status == errors::kLeaseNotFound.status()) OnLetIn();
    if (absl::IsInvalidArgument(status) || absl::IsPermissionDenied(status))
      owner_.simulator_.Count("stranger refused");
  }

  void OnLetIn() {
    Checker& checker = owner_.checker_;
    const bool local = floor_ == Floor::kServed;
    checker.Expect(checker.auth().WasLetIn(as_guest_, local ? served_index_ : cluster_index_,
                                           checker.last_applied()),
                   local ? "a member never judges by less than it has served"
                         : "a caller is judged by the cluster's current state",
                   cluster_index_);
  }

  Strangers& owner_;
  const bool as_guest_;
  Floor floor_;
  const Index cluster_index_;
  const Index served_index_;
  bool is_watch_ = false;
  bool finished_ = false;
  std::unique_ptr<net::CallHandler> handler_;
};

Strangers::Strangers(Simulator& simulator, Checker& checker, frontend::Core& core,
                     const Index& served)
    : simulator_(simulator),
      checker_(checker),
      served_(served),
      member_(core.member),
      methods_(core.methods) {
  AddKvService(methods_);
  AddWatchService(methods_, core.hub);
  AddLeaseService(methods_);
  AddClusterService(methods_);
  AddMaintenanceService(methods_, core.health);
}

Strangers::~Strangers() = default;

void Strangers::Visit() {
  if (calls_.size() >= kCallsMax) calls_.pop_front();
  const bool as_guest = simulator_.Chance(0.5);
  const uint64_t kind = simulator_.Below(7);
  if (kind < 2) {
    pb::RangeRequest range;
    range.set_key("a");
    range.set_serializable(true);
    calls_.emplace_back(*this, as_guest, Floor::kServed).Start("KV/Range", range);
  } else if (kind < 4) {
    pb::WatchRequest watch;
    watch.mutable_create_request()->set_range_end(std::string(1, '\0'));
    watch.mutable_create_request()->set_start_revision(
        simulator_.Chance(0.5) ? 0 : checker_.model().compact_revision() + 1);
    calls_.emplace_back(*this, as_guest, Floor::kClusterOrServed).Start("Watch/Watch", watch);
  } else if (kind == 4) {
    calls_.emplace_back(*this, as_guest, Floor::kClusterOrServed)
        .Start("Maintenance/HashKV", pb::HashKVRequest());
  } else if (kind == 5) {
    // These two need only a name, which kGuest always has.
    pb::MemberListRequest list;
    list.set_linearizable(true);
    calls_.emplace_back(*this, /*as_guest=*/false, Floor::kCluster)
        .Start("Cluster/MemberList", list);
  } else {
    pb::LeaseRevokeRequest revoke;
    revoke.set_id(-1);  // There is no such lease, which only a caller who is let in learns.
    calls_.emplace_back(*this, /*as_guest=*/false, Floor::kCluster)
        .Start("Lease/LeaseRevoke", revoke);
  }
  Tend();
}

void Strangers::Tend() {
  calls_.remove_if([](const Call& call) { return call.finished(); });
  if (member_.role().leader != 0) return;
  for (Call& call : calls_) call.OnLeaderless();
}

}  // namespace bulkhead::sim
