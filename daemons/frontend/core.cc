#include "daemons/frontend/core.h"

#include <algorithm>
#include <utility>

namespace bulkhead::frontend {
namespace {

// Each waiter reads its whole queue, so it costs far more than its one watcher.
constexpr size_t kWatchersPerWaiter = 100;
constexpr size_t kWaitersMin = 16;

}  // namespace

Core::Core(EventLoop& loop, const Config& config, uint64_t session, auth::TokenScheme tokens,
           std::function<void()> on_role)
    : member(loop, config),
      requests(loop, config, member, links, session),
      callers(loop, config, member, requests, std::move(tokens)),
      reports(loop, config, member, requests, callers),
      context{loop, config, member, requests, callers, reports},
      hub(loop, config, member, links, requests),
      waiters{std::max<size_t>(config.max_watchers / kWatchersPerWaiter, kWaitersMin)},
      key_cleaner(loop, member, links, requests, waiters.max),
      methods(context),
      health(methods, member),
      load_surveys(loop, links, reports, hub),
      on_role_(std::move(on_role)) {}

void Core::OnAttach(const ipc::Peer& peer, ipc::Port& port) {
  if (peer.component == ipc::Component::kRaft) {
    links.raft = &port;
    return;
  }
  links.applier = &port;
  links.applier_session = peer.session;
  // This applier may have a new store, which will never reach a revision that the wrong one made
  // up.
  if (member.diverged() && hub.streams().empty()) {
    revision_seen_ = 0;
    hub.ForgetHistory();
  }
  port.Send(ipc::Hello{revision_seen_});
  hub.OnNewApplier();
  key_cleaner.OnNewApplier();
}

void Core::OnDetach(const ipc::Peer& peer) {
  if (peer.component == ipc::Component::kRaft) {
    links.raft = nullptr;
    member.OnRaftDown();
    requests.OnRaftDown();
  } else {
    links.applier = nullptr;
    load_surveys.Clear();
    member.OnApplierDown();
    requests.OnApplierDown();
  }
}

void Core::OnMessage(const ipc::Peer& peer, const ipc::Message& message) {
  switch (message.type) {
    case ipc::Type::kResult: {
      const auto result = message.As<ipc::Result>();
      NoteRevision(result.revision);
      return requests.OnResult(peer, result, message.payload);
    }
    case ipc::Type::kRole:
      return OnRole(message.As<ipc::Role>());
    case ipc::Type::kStoreStatus:
      return OnStoreStatus(message.As<ipc::StoreStatus>());
    case ipc::Type::kWatchMark: {
      const auto mark = message.As<ipc::WatchMark>();
      NoteRevision(mark.revision);
      return hub.OnMark(mark);
    }
    case ipc::Type::kEvents: {
      const auto range = message.As<ipc::Events>();
      NoteRevision(range.last_revision);
      return hub.OnEvents(range, message.payload);
    }
    case ipc::Type::kReadRights:
      return hub.OnReadRights(message.As<ipc::ReadRights>(), message.payload);
    case ipc::Type::kMeasureLoad:
      return load_surveys.Start(message.As<ipc::MeasureLoad>(), message.payload);
    case ipc::Type::kWaiterKey:
      return key_cleaner.OnInheritedKey(message.As<ipc::WaiterKey>(), message.payload);
    default:
      return;
  }
}

void Core::OnRole(const ipc::Role& role) {
  if (role.leader != member.role().leader || role.term != member.role().term)
    requests.OnLeaderChanged();
  member.OnRole(role);
  if (on_role_) on_role_();
}

void Core::OnStoreStatus(const ipc::StoreStatus& status) {
  if (member.applier_ready() && status.epoch != member.store().epoch) requests.OnResultsSkipped();
  const bool was_diverged = member.diverged();
  member.OnStoreStatus(status);
  requests.OnTermApplied(status.applied_term);
  if (member.diverged() == was_diverged) return;
  health.TellWatches();
  if (!member.diverged()) return;
  methods.OnDiverged();
  requests.OnDiverged();
}

void Core::NoteRevision(int64_t revision) { revision_seen_ = std::max(revision_seen_, revision); }

}  // namespace bulkhead::frontend
