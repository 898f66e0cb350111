#include "tests/unit/applier/member.h"

#include <algorithm>
#include <random>

#include "shared/api/text.h"
#include "shared/base/status.h"
#include "shared/ipc/events.h"

namespace bulkhead::applier {
namespace {

void SetOrigin(logpb::Origin& origin, uint64_t member, uint64_t request) {
  origin.set_member(member);
  origin.set_session(Member::kApi.session);
  origin.set_request(request);
}

}  // namespace

Member::Member() { config.store_dir = directory.path(); }

absl::Status Member::Open() {
  auto opened = Applier::Open(host, config, ++runs_ << 32, options);
  RETURN_IF_ERROR(opened.status());
  applier = *std::move(opened);
  applier->OnAttach(kRaft, raft);
  applier->OnAttach(kApi, api);
  return absl::OkStatus();
}

void Member::Start() {
  CHECK(Open().ok());
  const uint64_t applied = Take<ipc::StoreState>(raft).at(0).header.applied_index;
  SetRole(term, leader);
  Deliver(kRaft, ipc::ReplayTo{log.size()});
  Deliver(kApi, ipc::Hello{0});
  for (uint64_t index = applied + 1; index <= log.size(); ++index) DeliverEntry(index);
  Turn();
  answers.clear();
}

void Member::Crash() {
  host.tasks.clear();
  applier.reset();
  raft.sent.clear();
  api.sent.clear();
}

void Member::Stop() {
  applier->Stop();
  Crash();
}

void Member::SetRole(uint64_t new_term, uint64_t new_leader) {
  term = new_term;
  leader = new_leader;
  Deliver(kRaft, ipc::Role{kClusterId, kId, term, leader, 0, log.size()});
}

void Member::Lead() {
  SetRole(term + 1, kId);
  Append("");
  Turn();
}

void Member::DeliverEntry(uint64_t index) {
  const LogEntry& entry = log.at(index - 1);
  Deliver(kRaft, ipc::Entry{index, entry.term, entry.kind, log.size()}, entry.payload);
}

void Member::Append(std::string payload, ipc::EntryKind kind) {
  log.push_back({term, kind, std::move(payload)});
  DeliverEntry(log.size());
}

uint64_t Member::Submit(pb::InternalRaftRequest request, uint64_t origin) {
  SetOrigin(*request.mutable_origin(), origin, next_request);
  Append(request.SerializeAsString());
  return next_request++;
}

uint64_t Member::Submit(logpb::MembershipChange change) {
  SetOrigin(*change.mutable_origin(), kId, next_request);
  Append(change.SerializeAsString(), ipc::EntryKind::kMembership);
  return next_request++;
}

uint64_t Member::Ask(const ipcpb::Query& query) {
  // Both ways in must give the same answers.
  if (next_request % 2 == 0 && !linearizable) {
    Deliver(kApi, ipc::LocalQuery{next_request}, query.SerializeAsString());
  } else {
    Deliver(kRaft, ipc::RoutedQuery{kApi.session, next_request, 0, 0}, query.SerializeAsString());
  }
  return next_request++;
}

void Member::Turn() {
  do {
    OneTurn();
  } while (host.wake_at <= host.now);
}

Answer Member::ReadAtOnce(const std::string& query) {
  const uint64_t request = next_request++;
  Deliver(kApi, ipc::LocalQuery{request}, FromText<ipcpb::Query>(query).SerializeAsString());
  for (const auto& result : Take<ipc::Result>(api)) File(result.header, result.payload);
  CHECK(answers[request].done);
  return answers[request];
}

void Member::OneTurn() {
  applier->OnTurnEnd();
  for (const auto& result : Take<ipc::Result>(api)) File(result.header, result.payload);
}

void Member::File(const ipc::Result& result, const std::string& payload) {
  if (result.kind == ipc::Result::kUnderWay) return;
  Answer& answer = answers[result.request];
  CHECK(!answer.done && !answer.owes_credit);
  switch (result.kind) {
    case ipc::Result::kResponse:
      CHECK(answer.parts == 0);
      answer.bytes = payload;
      answer.done = true;
      break;
    case ipc::Result::kError:
      answer.status = absl::Status(static_cast<absl::StatusCode>(result.code), payload);
      answer.done = true;
      break;
    case ipc::Result::kUnderWay:
      break;
    case ipc::Result::kApplied:
      answer.applied = true;
      break;
    case ipc::Result::kMessage:
      answer.messages.push_back(payload);
      answer.owes_credit = true;
      break;
    case ipc::Result::kPart:
      ++answer.parts;
      answer.bytes += payload;
      CHECK(answer.bytes.size() <= result.size);
      answer.done = answer.bytes.size() == result.size;
      answer.owes_credit = !answer.done;
      break;
  }
}

bool Member::RunTask() {
  if (host.tasks.empty()) return false;
  {
    const FakeHost::Task task = std::move(host.tasks.front());
    host.tasks.pop_front();
    task.work();
    task.done();
  }
  Turn();
  return true;
}

void Member::Settle() {
  Turn();
  while (RunTask()) {
  }
}

void Member::Advance(Duration time, bool commit) {
  const TimePoint end = host.now + time;
  Turn();
  while (true) {
    if (commit) CommitProposals();
    if (host.wake_at > end) break;
    CHECK(host.wake_at > host.now);
    host.now = host.wake_at;
    Turn();
  }
  host.now = end;
}

std::vector<pb::InternalRaftRequest> Member::TakeProposals() {
  std::vector<pb::InternalRaftRequest> requests;
  for (const auto& proposal : Take<ipc::Propose>(raft)) {
    if (proposal.header.term != term) continue;  // As Raft drops it.
    CHECK(requests.emplace_back().ParseFromString(proposal.payload));
  }
  return requests;
}

void Member::CommitProposals() {
  for (auto requests = TakeProposals(); !requests.empty(); requests = TakeProposals()) {
    for (const pb::InternalRaftRequest& request : requests) Append(request.SerializeAsString());
    Turn();
  }
}

void Member::GiveCredit(uint64_t request) {
  answers[request].owes_credit = false;
  Deliver(kApi, ipc::Credit{request});
  Turn();
}

Answer Member::Await(uint64_t request) {
  Turn();
  while (!answers[request].done) {
    if (answers[request].owes_credit) {
      GiveCredit(request);
    } else {
      CHECK(RunTask());
    }
  }
  return std::move(answers.extract(request).mapped());
}

void Member::Put(const std::string& key, const std::string& value, int64_t lease) {
  pb::InternalRaftRequest request;
  request.mutable_put()->set_key(key);
  request.mutable_put()->set_value(value);
  request.mutable_put()->set_lease(lease);
  Submit(request, kOtherId);
}

int64_t Member::Count() {
  return Read(R"(range { key: "\0" range_end: "\0" count_only: true })")
      .As<pb::RangeResponse>()
      .count();
}

pb::HashKVResponse Member::HashKv(int64_t revision) {
  return Read("hash_kv { revision: " + std::to_string(revision) + " }").As<pb::HashKVResponse>();
}

std::string RandomBytes(size_t size) {
  std::mt19937_64 random(size);
  std::string bytes(size, 0);
  std::ranges::generate(bytes, [&] { return static_cast<char>(random()); });
  return bytes;
}

std::vector<std::string> DescribeEvents(std::string_view events) {
  std::vector<std::string> texts;
  while (const std::optional<ipc::Event> event = ipc::TakeEvent(events)) {
    mvccpb::Event parsed;
    CHECK(parsed.ParseFromString(std::string(event->with_prev_kv)));
    CHECK(event->key == parsed.kv().key() && event->revision == parsed.kv().mod_revision());
    CHECK(event->is_delete == (parsed.type() == mvccpb::Event::DELETE));
    texts.push_back(OneLine(parsed));
  }
  CHECK(events.empty());
  return texts;
}

}  // namespace bulkhead::applier
