#include "shared/trace/ring_tracer.h"

namespace bulkhead::trace {

using ipc::Component;
using ipc::Type;

Span* RingTracer::Begin(Key key, std::string_view envelope, std::string_view name) {
  const std::optional<Marked> marked = FindMark(envelope);
  if (!marked) return nullptr;
  if (const auto found = open_.find(key); found != open_.end()) return &found->second.span;
  if (open_.size() == kOpenMax) {
    End(by_age_.begin()->second, static_cast<uint64_t>(absl::StatusCode::kAborted));
  }
  by_age_[++last_serial_] = key;
  return &open_.emplace(key, Open{Span(marked->context, name), last_serial_}).first->second.span;
}

Span* RingTracer::BeginEntry(const ipc::Message& message, std::string_view name) {
  const auto entry = message.As<ipc::Entry>();
  const std::optional<Marked> marked = FindMark(message.payload);
  if (!marked || entry.kind != ipc::EntryKind::kNormal || entry.index <= replay_to_) return nullptr;
  const Key key(marked->session, marked->request);
  if (self_ == Component::kApply) applying_ = key;
  return Begin(key, message.payload, name);
}

void RingTracer::End(Key key, uint64_t code) {
  auto ended = open_.extract(key);
  if (!ended) return;
  by_age_.erase(ended.mapped().serial);
  Span& span = ended.mapped().span;
  if (self_ == Component::kRaft) span.Set("raft.role", leads_ ? "leader" : "follower");
  span.End(static_cast<absl::StatusCode>(code));
}

void RingTracer::OnReceive(const ipc::Peer& from, const ipc::Message& message) {
  const auto begin = [&](uint64_t request, std::string_view name) {
    Begin({from.session, request}, message.payload, name);
  };
  switch (message.type) {
    case Type::kPropose:
      return begin(message.As<ipc::Propose>().request, "raft commit");
    case Type::kLinearRead:
      return begin(message.As<ipc::LinearRead>().request, "raft read index");
    case Type::kLeaderCall:
      return begin(message.As<ipc::LeaderCall>().request, "raft leader call");
    case Type::kLocalQuery:
      return begin(message.As<ipc::LocalQuery>().request, "apply query");
    case Type::kRoutedQuery: {
      const auto query = message.As<ipc::RoutedQuery>();
      Begin({query.session, query.request}, message.payload, "apply query");
      return;
    }
    case Type::kCancel:
      return End({from.session, message.As<ipc::Cancel>().request},
                 static_cast<uint64_t>(absl::StatusCode::kCancelled));
    case Type::kReplayTo:
      replay_to_ = message.As<ipc::ReplayTo>().index;
      return;
    case Type::kEntry:
      if (self_ == Component::kRaft) return;  // An old entry, read back from the log.
      if (Span* span = BeginEntry(message, self_ == Component::kWal ? "wal sync" : "apply entry")) {
        span->Set("raft.index", static_cast<int64_t>(message.As<ipc::Entry>().index));
      }
      return;
    default:
      return;
  }
}

void RingTracer::OnHandled() {
  if (applying_) End(*std::exchange(applying_, std::nullopt));
}

void RingTracer::OnSend(const ipc::Peer& to, const ipc::Message& message) {
  if (message.type == Type::kResult) {
    OnResult(to.session, message);
  } else if (message.type == Type::kRoutedResult) {
    const auto result = message.As<ipc::RoutedResult>();
    End({result.session, result.request}, result.code);
  } else if (message.type == Type::kSynced) {
    while (!open_.empty()) End(open_.begin()->first);
  } else if (self_ == Component::kRaft && to.component == Component::kWal) {
    // On a member other than the client's, Raft first sees a write as it sends it to the WAL.
    if (message.type == Type::kEntry) BeginEntry(message, "raft commit");
  } else if (self_ == Component::kRaft) {
    OnRaftSend(message);
  }
}

void RingTracer::OnRaftSend(const ipc::Message& message) {
  if (message.type == Type::kRole) {
    const auto role = message.As<ipc::Role>();
    leads_ = role.leader == role.member_id;
  } else if (message.type == Type::kEntry && !open_.empty()) {
    if (const auto marked = FindMark(message.payload)) End({marked->session, marked->request});
  } else if (message.type == Type::kRoutedQuery) {
    const auto query = message.As<ipc::RoutedQuery>();
    End({query.session, query.request});
  }
}

void RingTracer::OnResult(uint64_t session, const ipc::Message& message) {
  const auto result = message.As<ipc::Result>();
  const auto found = open_.find({session, result.request});
  if (found == open_.end()) return;
  if (result.kind == ipc::Result::kPart) found->second.bytes_sent += message.payload.size();
  if (result.kind == ipc::Result::kResponse || result.kind == ipc::Result::kError ||
      (result.kind == ipc::Result::kPart && found->second.bytes_sent >= result.size)) {
    End(found->first, result.code);
  }
}

}  // namespace bulkhead::trace
