// Locks and elections are queues of keys under NAME/, one for each lease, in the order of their
// creation. That is the layout that etcd's Go client and the Lock and Election services use, so
// all of them exclude each other. Unlike a call to those services, a place in the queue outlasts a
// lost connection.

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <thread>

#include "shared/api/errors.h"
#include "tools/ctl/client/session.h"
#include "tools/ctl/client/watches.h"
#include "tools/ctl/commands/commands.h"
#include "tools/ctl/commands/keys.h"
#include "tools/ctl/commands/program.h"
#include "tools/ctl/commands/requests.h"
#include "tools/ctl/text/console.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;

constexpr int64_t kDefaultTtlSeconds = 60;
constexpr Duration kRetryPause = std::chrono::seconds(1);

// One session's place in a queue.
class QueueEntry {
 public:
  QueueEntry(Client& client, const Session& session, const std::string& name)
      : client_(client),
        session_(session),
        prefix_(name + "/"),
        key_(absl::StrCat(prefix_, absl::Hex(session.lease()))) {}

  // Joins the queue and waits to be first. Returns our key as it is then.
  absl::StatusOr<pb::RangeResponse> Acquire(const std::string& value) {
    const CallOptions options{
        .cancelled = [this] { return StopRequested() || session_.is_lost(); }};
    pb::PutRequest put;
    put.set_key(key_);
    put.set_value(value);
    put.set_lease(session_.lease());
    ASSIGN_OR_RETURN(joined,
                     client_.Ask<pb::PutResponse>(rpc::kPut.WithoutTimeout(), put, options));

    pb::RangeRequest before;
    SetPrefix(prefix_, before);
    before.set_max_create_revision(joined.header().revision() - 1);
    before.set_sort_target(pb::RangeRequest::CREATE);
    before.set_sort_order(pb::RangeRequest::DESCEND);
    before.set_limit(1);
    while (true) {
      ASSIGN_OR_RETURN(ahead, Read(before, options));
      if (ahead.kvs().empty()) break;
      RETURN_IF_ERROR(AwaitChange(ahead.kvs(0).key(), ahead.header().revision(), options));
    }
    return ReadOwnKey(options);
  }

  // Waits until the place is lost, which is an error, or until `done`. It watches our key, because
  // a renewal would notice a revoked lease only seconds after the next client in the queue has
  // taken over.
  absl::Status Hold(int64_t revision, const std::function<bool()>& done) {
    const CallOptions options{.cancelled = [&] { return done() || session_.is_lost(); }};
    while (!options.cancelled()) {
      const bool watched = AwaitChange(key_, revision, options).ok();
      if (options.cancelled()) break;
      const auto own = ReadOwnKey(options);
      if (own.status() == Lost()) return Lost();
      if (own.ok()) revision = own->header().revision();
      if (!watched || !own.ok()) SleepUntil(Clock::now() + kRetryPause, options.cancelled);
    }
    return session_.is_lost() ? Lost() : absl::OkStatus();
  }

  // Runs the program for as long as the place is ours.
  absl::Status HoldFor(const std::vector<std::string>& program, int64_t revision) {
    std::atomic<bool> ended = false;
    std::atomic<bool> lost = false;
    std::thread holder([&] { lost = !Hold(revision, [&] { return ended.load(); }).ok(); });
    const absl::Status status = RunProgramUntil(
        program, {"ETCD_LOCK_KEY=" + key_, absl::StrCat("ETCD_LOCK_REV=", revision)},
        [&] { return lost || session_.is_lost(); }, session_.margin() / 2);
    ended = true;
    holder.join();
    return lost ? Lost() : status;
  }

 private:
  static absl::Status Lost() { return absl::AbortedError("session expired"); }

  absl::StatusOr<pb::RangeResponse> Read(const pb::RangeRequest& request,
                                         const CallOptions& options) {
    auto response = client_.Ask<pb::RangeResponse>(rpc::kRange.WithoutTimeout(), request, options);
    if (session_.is_lost()) return Lost();
    return response;
  }

  absl::StatusOr<pb::RangeResponse> ReadOwnKey(const CallOptions& options) {
    pb::RangeRequest own;
    own.set_key(key_);
    ASSIGN_OR_RETURN(held, Read(own, options));
    if (held.kvs().empty()) return Lost();
    return held;
  }

  // A compaction or a cancellation also ends the wait, and the next read tells which it was.
  absl::Status AwaitChange(const std::string& key, int64_t revision, const CallOptions& options) {
    pb::WatchCreateRequest request;
    request.set_key(key);
    request.set_start_revision(revision + 1);
    Watches watches(client_);
    watches.Add(request);
    while (!options.cancelled()) {
      const auto update = watches.Next();
      if (!update) continue;
      const pb::WatchResponse& response = update->response;
      if (response.canceled() && response.compact_revision() == 0) return Watches::Reason(response);
      break;
    }
    return absl::OkStatus();
  }

  Client& client_;
  const Session& session_;
  const std::string prefix_;
  const std::string key_;
};

absl::Status AcquireAndHold(const Invocation& call, int64_t ttl, const std::string& value,
                            const std::vector<std::string>& program) {
  ASSIGN_OR_RETURN(client, Client::Open(call.connection));
  CatchStopSignals();
  ASSIGN_OR_RETURN(session, Session::Open(*client, ttl > 0 ? ttl : kDefaultTtlSeconds));
  QueueEntry place(*client, *session, call.words[0]);
  ASSIGN_OR_RETURN(held, place.Acquire(value));
  if (program.empty()) {
    RETURN_IF_ERROR(ShowRange(call, held));
    RETURN_IF_ERROR(place.Hold(held.header().revision(), StopRequested));
  } else {
    RETURN_IF_ERROR(place.HoldFor(program, held.header().revision()));
  }
  return session->Close();
}

// Follows a queue, and prints its first key whenever that changes.
class Observer {
 public:
  Observer(const Globals& globals, Client& client) : globals_(globals), client_(client) {}

  // Returns OK after a signal, and OUT_OF_RANGE if it fell behind a compaction.
  absl::Status Follow(const std::string& prefix) {
    pb::RangeRequest range;
    SetPrefix(prefix, range);
    ASSIGN_OR_RETURN(all, client_.Ask<pb::RangeResponse>(rpc::kRange.WithoutTimeout(), range,
                                                         {.cancelled = StopRequested}));
    queue_.clear();
    for (const mvccpb::KeyValue& kv : all.kvs()) queue_[kv.key()] = kv;
    RETURN_IF_ERROR(ShowLeader(all.header()));
    pb::WatchCreateRequest request;
    SetPrefix(prefix, request);
    request.set_start_revision(all.header().revision() + 1);
    Watches watches(client_);
    watches.Add(request);
    while (!StopRequested()) {
      if (const auto update = watches.Next()) RETURN_IF_ERROR(Apply(update->response));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Apply(const pb::WatchResponse& response) {
    if (response.canceled()) return Watches::Reason(response);
    pb::ResponseHeader header = response.header();
    for (int i = 0; i < response.events_size(); ++i) {
      const mvccpb::KeyValue& kv = response.events(i).kv();
      queue_[kv.key()] = kv;
      if (response.events(i).type() == mvccpb::Event::DELETE) queue_.erase(kv.key());
      header.set_revision(kv.mod_revision());
      if (i + 1 == response.events_size() ||
          response.events(i + 1).kv().mod_revision() != kv.mod_revision()) {
        RETURN_IF_ERROR(ShowLeader(header));
      }
    }
    return absl::OkStatus();
  }

  absl::Status ShowLeader(const pb::ResponseHeader& header) {
    const auto first = std::min_element(queue_.begin(), queue_.end(), [](auto& a, auto& b) {
      return a.second.create_revision() < b.second.create_revision();
    });
    if (first == queue_.end()) return absl::OkStatus();
    const mvccpb::KeyValue& leader = first->second;
    if (leader.key() == shown_.key() && leader.mod_revision() == shown_.mod_revision())
      return absl::OkStatus();
    shown_ = leader;
    pb::RangeResponse response;
    *response.mutable_header() = header;
    *response.add_kvs() = leader;
    return ShowRange(globals_, response);
  }

  const Globals& globals_;
  Client& client_;
  std::map<std::string, mvccpb::KeyValue> queue_;
  mvccpb::KeyValue shown_;
};

absl::Status Elect(const Invocation& call, bool listens) {
  if (listens == (call.words.size() == 2)) return BadArguments("give either PROPOSAL or --listen");
  if (!listens) return AcquireAndHold(call, kDefaultTtlSeconds, call.words[1], {});
  ASSIGN_OR_RETURN(client, Client::Open(call.connection));
  CatchStopSignals();
  Observer observer(call, *client);
  absl::Status status = errors::kCompacted;
  while (absl::IsOutOfRange(status)) status = observer.Follow(call.words[0] + "/");
  return StopRequested() ? absl::OkStatus() : status;
}

}  // namespace

void AddLockCommands(Command root) {
  const auto ttl = std::make_shared<int64_t>(10);
  root.Add("lock", "Hold a lock while a command runs, or until SIGINT or SIGTERM.")
      .Takes("NAME [-- COMMAND...]", 1, Command::kAny)
      .Details(
          "COMMAND gets ETCD_LOCK_KEY and ETCD_LOCK_REV, which is a fencing token. Its exit code "
          "becomes ours. If the lock is lost, it and its children are stopped, and we exit with 1.")
      .Option("--ttl", *ttl, "How many seconds the lock outlives this process if it dies.")
      .Does([ttl](const Invocation& call) {
        return AcquireAndHold(call, *ttl, "", {call.words.begin() + 1, call.words.end()});
      });
  const auto listens = std::make_shared<bool>();
  root.Add("elect", "Stand in an election and lead until SIGINT or SIGTERM, or follow one.")
      .Takes("NAME [PROPOSAL]", 1, 2)
      .Option("-l,--listen", *listens, "Print each leader's key and proposal.")
      .Does([listens](const Invocation& call) { return Elect(call, *listens); });
}

}  // namespace bulkhead::ctl
