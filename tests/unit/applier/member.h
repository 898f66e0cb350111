#pragma once

#include <google/protobuf/text_format.h>

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "daemons/applier/applier.h"
#include "proto/bulkhead/ipc.pb.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/base/check.h"
#include "shared/ipc/messages.h"
#include "tests/support/fake_port.h"
#include "tests/support/support.h"

namespace bulkhead::applier {

namespace pb = etcdserverpb;

template <typename Message>
Message FromText(const std::string& text) {
  Message message;
  CHECK(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

// What Host::Fail throws here.
struct Failure {
  absl::Status reason;
};

// A clock that moves, and background work that runs, only when the test says so.
class FakeHost : public Host {
 public:
  struct Task {
    Lane lane;
    std::function<void()> work;
    std::function<void()> done;
  };

  TimePoint Now() override { return now; }
  void WakeAt(TimePoint when) override { wake_at = when; }
  void Run(Lane lane, std::function<void()> work, std::function<void()> done) override {
    tasks.push_back({lane, std::move(work), std::move(done)});
  }

  TimePoint now = TimePoint() + std::chrono::hours(1);
  TimePoint wake_at = TimePoint::max();
  std::deque<Task> tasks;

 private:
  void OnFailure(const absl::Status& reason) override { throw Failure{reason}; }
};

// All the Results for one request.
struct Answer {
  template <typename Response>
  Response As() const {
    Response response;
    CHECK(status.ok() && response.ParseFromString(bytes));
    return response;
  }

  bool done = false;
  bool applied = false;
  absl::Status status;
  std::string bytes;                  // The response, or its parts so far.
  std::vector<std::string> messages;  // Of a stream, but for the last.
  size_t parts = 0;
  bool owes_credit = false;
};

// An applier on real files, with the test as its Raft, its one front end and its host.
class Member {
 public:
  static constexpr uint64_t kClusterId = 11;
  static constexpr uint64_t kId = 22;
  static constexpr uint64_t kOtherId = 33;
  static constexpr ipc::Peer kRaft{ipc::Component::kRaft, 44};
  static constexpr ipc::Peer kApi{ipc::Component::kApi, 55};

  struct LogEntry {
    uint64_t term = 0;
    ipc::EntryKind kind{};
    std::string payload;
  };

  Member();
  ~Member() { Crash(); }

  // Opens the store and attaches both ports.
  absl::Status Open();
  // Opens it, gives it its role, and replays the log.
  void Start();
  void Crash();
  void Stop();

  template <typename T>
  void Deliver(const ipc::Peer& from, const T& header, std::string_view payload = {}) {
    applier->OnMessage(
        from, {T::kType, {reinterpret_cast<const char*>(&header), sizeof header}, payload});
  }
  void SetRole(uint64_t new_term, uint64_t new_leader);
  // Takes the lead in a new term, and commits its first entry.
  void Lead();
  void DeliverEntry(uint64_t index);

  // None of these ends the turn. Those that return a request id make its entry ours.
  void Append(std::string payload, ipc::EntryKind kind = ipc::EntryKind::kNormal);
  uint64_t Submit(pb::InternalRaftRequest request, uint64_t origin = kId);
  uint64_t Submit(logpb::MembershipChange change);
  uint64_t Ask(const ipcpb::Query& query);
  uint64_t Ask(const std::string& query) { return Ask(FromText<ipcpb::Query>(query)); }

  // Ends the turn, and files the Results under `answers`.
  void OneTurn();
  // Takes turns until no entry is left to apply.
  void Turn();
  // For a read that is short enough to need no turn.
  Answer ReadAtOnce(const std::string& query);
  // Runs the oldest background task, and a turn. Returns false if there is none.
  bool RunTask();
  void Settle();
  // Moves the clock, with a turn for each wake-up. Proposals are committed if `commit`.
  void Advance(Duration time, bool commit = true);
  std::vector<pb::InternalRaftRequest> TakeProposals();
  void CommitProposals();

  void GiveCredit(uint64_t request);
  // Runs tasks and gives credit until the request has been answered.
  Answer Await(uint64_t request);
  Answer Write(const std::string& text) {
    return Await(Submit(FromText<pb::InternalRaftRequest>(text)));
  }
  Answer Read(const std::string& query) { return Await(Ask(query)); }
  void Put(const std::string& key, const std::string& value, int64_t lease = 0);
  int64_t Count();
  pb::StatusResponse Status() { return Read("status {}").As<pb::StatusResponse>(); }
  pb::HashKVResponse HashKv(int64_t revision = 0);

  test::TempDir directory;
  Config config;
  Options options;
  FakeHost host;
  test::FakePort raft;
  test::FakePort api;  // Without the Results.
  std::unique_ptr<Applier> applier;
  std::vector<LogEntry> log;
  uint64_t term = 1;
  uint64_t leader = kOtherId;
  uint64_t next_request = 1;
  bool linearizable = false;  // Queries come through Raft, behind the entries.
  std::map<uint64_t, Answer> answers;

 private:
  void File(const ipc::Result& result, const std::string& payload);

  uint64_t runs_ = 0;
};

template <typename T>
struct Received {
  T header;
  std::string payload;
  bool wake = false;
};

// Removes the messages of one type from what a port has sent.
template <typename T>
std::vector<Received<T>> Take(test::FakePort& port) {
  std::vector<Received<T>> taken;
  std::deque<test::FakePort::Sent> others;
  for (test::FakePort::Sent& sent : port.sent) {
    if (sent.type == T::kType) {
      taken.push_back({sent.View().template As<T>(), std::move(sent.payload), sent.wake});
    } else {
      others.push_back(std::move(sent));
    }
  }
  port.sent = std::move(others);
  return taken;
}

// Bytes that do not compress.
std::string RandomBytes(size_t size);

// Each event as text, with its prev_kv.
std::vector<std::string> DescribeEvents(std::string_view events);

}  // namespace bulkhead::applier
