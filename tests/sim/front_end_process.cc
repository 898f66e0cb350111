#include "tests/sim/front_end_process.h"

#include <cstring>

#include "proto/bulkhead/ipc.pb.h"
#include "proto/etcd/log_entry.pb.h"
#include "proto/etcd/watch.pb.h"
#include "shared/api/parse.h"
#include "shared/base/wire.h"
#include "tests/sim/simulated_loop.h"

namespace bulkhead::sim {

namespace pb = etcdserverpb;

void Subscriber::Rewind(int64_t revision) {
  next_revision_ = revision;
  position_ = checker_.model().FirstChangeOf(revision);
  wants_stream = true;
}

std::string Subscriber::Subscribe() {
  wants_stream = false;
  pb::WatchRequest request;
  request.mutable_create_request()->set_range_end(std::string(1, '\0'));
  request.mutable_create_request()->set_start_revision(next_revision_);
  return request.SerializeAsString();
}

void Subscriber::Write(std::initializer_list<std::string_view> parts) {
  std::string bytes;
  for (const std::string_view part : parts) bytes.append(part);
  pb::WatchResponse response;
  checker_.Expect(ParseMessage(bytes, response), "a response is well formed");
  if (wants_stream || response.created()) return;
  const Model& model = checker_.model();
  if (response.canceled()) {
    simulator_.Count("watch compacted");
    checker_.Expect(response.compact_revision() > next_revision_ &&
                        response.compact_revision() <= model.compact_revision(),
                    "only compaction ends a watch", next_revision_);
    return Rewind(response.compact_revision());
  }
  if (response.events().empty()) {
    simulator_.Count("watch progress");
    checker_.Expect(position_ == model.FirstChangeOf(response.header().revision() + 1),
                    "progress follows the events that it covers", next_revision_);
  }
  for (const mvccpb::Event& event : response.events()) {
    simulator_.Count("event");
    if (caught_up() || !Checker::Equal(model.changes()[position_++], event.kv())) {
      return checker_.Expect(false, "events come without gap or repeat", next_revision_);
    }
    next_revision_ = event.kv().mod_revision() + 1;
  }
  checker_.Expect(position_ == model.FirstChangeOf(next_revision_),
                  "a revision's events come together", next_revision_);
}

FrontEndProcess::Pending::Pending(FrontEndProcess& process, uint64_t operation)
    : request(process.parts_->core.requests, [&process, operation](const frontend::Reply& reply) {
        process.OnReply(operation, reply);
      }) {}

FrontEndProcess::FrontEndProcess(Simulator& simulator, Checker& checker, Config config,
                                 Subscriber& subscriber)
    : Process(simulator, ipc::Component::kApi),
      checker_(checker),
      config_(std::move(config)),
      subscriber_(subscriber),
      parts_(std::make_unique<Parts>(config_, self().session)) {
  parts_->loop.AtTurnEnd([this] { parts_->core.OnTurnEnd(); });
  subscriber_.wants_stream = true;
}

void FrontEndProcess::TakeTurn() {
  WakeAt(RunTurn(parts_->loop, simulator().now(), [this] {
    Receive();
    if (parts_->strangers) parts_->strangers->Tend();
    if (subscriber_.away) {
      parts_->stream.reset();
      subscriber_.wants_stream = true;
    }
    if (subscriber_.away || !subscriber_.wants_stream) return;
    parts_->stream.emplace(parts_->core.context, parts_->core.hub, subscriber_)
        .OnMessage(subscriber_.Subscribe());
  }));
  Publish();
}

void FrontEndProcess::TendSubscriber(bool ask_for_progress) {
  Post([this, ask_for_progress] {
    if (!parts_->stream || !subscriber_.reading) return;
    parts_->stream->OnRoom();
    if (!ask_for_progress) return;
    pb::WatchRequest request;
    request.mutable_progress_request();
    parts_->stream->OnMessage(request.SerializeAsString());
  });
}

void FrontEndProcess::SendStranger(const Index& served) {
  Post([this, &served] {
    if (!parts_->strangers) parts_->strangers.emplace(simulator(), checker_, parts_->core, served);
    parts_->strangers->Visit();
  });
}

void FrontEndProcess::Submit(uint64_t operation, frontend::Route route, std::string envelope) {
  // Nothing goes back in time for the clients of one front end, whatever restarts behind it.
  int64_t& floor = checker_.operation(operation).revision_floor;
  floor = std::max(floor, revision_answered_);
  Post([this, operation, route, envelope = std::move(envelope)]() mutable {
    Pending& pending = parts_->pending.try_emplace(operation, *this, operation).first->second;
    const absl::Status status = pending.request.Start(route, std::move(envelope));
    if (!status.ok()) OnReply(operation, {.status = status});
  });
}

void FrontEndProcess::OnReply(uint64_t operation, const frontend::Reply& reply) {
  Pending& pending = parts_->pending.at(operation);
  pending.response.append(reply.bytes);
  if (!reply.is_last) {
    simulator().Count("response in parts");
    return pending.request.Continue();
  }
  revision_answered_ =
      std::max(revision_answered_, checker_.OnAnswered(operation, reply.status, pending.response));
  parts_->pending.erase(operation);
}

void FrontEndProcess::OnReceiving(const ipc::Message& message) {
  if (message.type == ipc::Type::kWatchMark && message.As<ipc::WatchMark>().token == 0) {
    simulator().Count("events skipped");
  }
}

// An operation's number opens its entry. A change of membership has it as its last started id.
void FrontEndProcess::OnSending(const ipc::Message& message) {
  if (message.type == ipc::Type::kPropose) {
    std::string_view entry = message.payload;
    wire::Field id;
    wire::TakeField(entry, id);
    if (id.number != pb::InternalRaftRequest::kIDFieldNumber) return;  // A stranger's.
    checker_.OnProposed(id.value, message.As<ipc::Propose>().term);
  } else if (message.type == ipc::Type::kAdmin) {
    ipcpb::Admin admin;
    if (!ParseMessage(message.payload, admin) || !admin.has_change_membership()) return;
    const uint64_t operation = *admin.change_membership().started_ids().rbegin();
    checker_.OnProposed(operation, message.As<ipc::Admin>().term);
    checker_.NameOrigin(operation, self().session, message.As<ipc::Admin>().request);
  }
}

}  // namespace bulkhead::sim
