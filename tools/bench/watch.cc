// The commands that watch keys. They create the watches first, then put to the watched keys. A
// value carries the time when it was put, which gives each event its latency.

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <thread>

#include "proto/etcd/watch.pb.h"
#include "shared/base/prefix_end.h"
#include "shared/base/random.h"
#include "shared/base/status.h"
#include "tools/bench/checks.h"
#include "tools/bench/commands.h"
#include "tools/bench/data.h"
#include "tools/bench/engine.h"

namespace bulkhead::bench {
namespace {

constexpr Method kWatch{.path = "/etcdserverpb.Watch/Watch", .is_stream = true};

enum WatchSeries : size_t { kCreations, kPuts, kEvents };

// Watches and puts each take these keys in turn. A key may be there more than once.
class WatchedKeys {
 public:
  explicit WatchedKeys(const Options& options) : keys_(options.watched_key_total) {
    const uint64_t seed = RandomId();
    for (size_t i = 0; i < keys_.size(); ++i) {
      ChooseKey(options, seed, i, keys_[i]);
      puts_[keys_[i]] += options.total / keys_.size() + (i < options.total % keys_.size() ? 1 : 0);
    }
  }

  const std::string& Key(uint64_t turn) const { return keys_[turn % keys_.size()]; }
  uint64_t PutsTo(const std::string& key) const { return puts_.at(key); }

 private:
  std::vector<std::string> keys_;
  absl::flat_hash_map<std::string, uint64_t> puts_;
};

class StampedPutScript final : public Script {
 public:
  StampedPutScript(const Options& options, const WatchedKeys& keys)
      : options_(options), keys_(keys) {}

  const Message& Request(uint64_t index) override {
    request_.set_key(keys_.Key(index));
    if (options_.prefix) absl::StrAppend(request_.mutable_key(), "/", index);
    MakeStampedValue(Clock::now(), options_.val_size, *request_.mutable_value());
    return request_;
  }

  Message& response() override { return response_; }
  absl::Status Check() override { return order_.CheckWrite(response_.header()); }
  size_t series() const override { return kPuts; }

 private:
  const Options& options_;
  const WatchedKeys& keys_;
  etcdserverpb::PutRequest request_;
  etcdserverpb::PutResponse response_;
  RevisionOrder order_;
};

// One stream. It creates its watches one after another, and later reads until each has had an
// event for every put to its key. If it fails, all that it was still due counts as failed.
class WatchStream {
 public:
  WatchStream(const Options& options, const WatchedKeys& keys, Engine& engine, size_t number)
      : options_(options),
        keys_(keys),
        puts_(engine.schedule()),
        worker_(engine.WorkerOf(number)),
        rpc_(worker_.loop().NewRpc(engine.ConnectionOf(number), kWatch,
                                   [this](const absl::Status& status) {
                                     is_listening_ ? OnEvents(status) : OnCreated(status);
                                   })),
        first_turn_(number * options.watches_per_stream) {}

  void CreateInNextPhase() {
    worker_.AtStart([this] { CreateOne(); });
  }

  void ListenInNextPhase() {
    is_listening_ = true;
    worker_.AtStart([this] { Read(); });
    worker_.loop().OnTick([this](TimePoint now) { GiveUpIfStarved(now); });
  }

  uint64_t events_due() const { return events_due_; }

 private:
  struct Watch {
    const std::string* key = nullptr;
    EventOrder order;
  };

  const std::string& NextKey() const { return keys_.Key(first_turn_ + watches_.size()); }

  void CreateOne() {
    request_.mutable_create_request()->set_key(NextKey());
    if (options_.prefix) request_.mutable_create_request()->set_range_end(PrefixEnd(NextKey()));
    request_.mutable_create_request()->set_prev_kv(options_.prev_kv);
    last_activity_ = Clock::now();
    rpc_.Start(&request_, response_);
  }

  absl::Status CheckResponse(const absl::Status& status) const {
    if (!status.ok()) return status;
    if (response_.canceled()) return absl::AbortedError("cancelled: " + response_.cancel_reason());
    if (is_listening_) return absl::OkStatus();
    if (!response_.created()) return WrongAnswer("a watch was not confirmed");
    if (watches_.contains(response_.watch_id())) return WrongAnswer("two watches have one id");
    return absl::OkStatus();
  }

  void OnCreated(const absl::Status& status) {
    if (const absl::Status verdict = CheckResponse(status); !verdict.ok()) {
      worker_.CountFailures(kCreations, verdict, options_.watches_per_stream - watches_.size());
      return;
    }
    worker_.CountSuccess(kCreations, last_activity_, Clock::now());
    const std::string& key = NextKey();
    events_due_ += keys_.PutsTo(key);
    watches_[response_.watch_id()].key = &key;
    if (watches_.size() < options_.watches_per_stream) CreateOne();
  }

  void Read() {
    if (events_due_ > 0) rpc_.Start(nullptr, response_);
  }

  void OnEvents(const absl::Status& status) {
    if (const absl::Status verdict = CheckResponse(status); !verdict.ok()) {
      worker_.CountFailures(kEvents, verdict, events_due_);
      return;
    }
    last_activity_ = Clock::now();
    const auto watch = watches_.find(response_.watch_id());
    for (const mvccpb::Event& event : response_.events()) {
      const absl::StatusOr<TimePoint> put_at = watch == watches_.end()
                                                   ? WrongAnswer("an event for an unknown watch")
                                                   : CheckEvent(event, watch->second);
      if (put_at.ok()) {
        worker_.CountSuccess(kEvents, *put_at, last_activity_);
      } else {
        worker_.CountFailures(kEvents, put_at.status());
      }
      if (events_due_ > 0) --events_due_;
    }
    Read();
  }

  absl::StatusOr<TimePoint> CheckEvent(const mvccpb::Event& event, Watch& watch) const {
    if (events_due_ == 0) return WrongAnswer("more events than puts");
    absl::Status status = options_.prefix
                              ? watch.order.CheckUnder(event, *watch.key, options_.prev_kv)
                              : watch.order.Check(event, *watch.key, options_.prev_kv);
    if (!status.ok()) return status;
    const std::optional<TimePoint> put_at = ReadStamp(event.kv().value(), options_.val_size);
    if (!put_at) return WrongAnswer("an event with a value that was not put");
    return *put_at;
  }

  void GiveUpIfStarved(TimePoint now) {
    const std::optional<TimePoint> last_put = puts_.FinishedAt();
    if (last_put && options_.request_timeout > Duration() &&
        now - std::max(*last_put, last_activity_) > options_.request_timeout) {
      rpc_.Cancel(absl::DeadlineExceededError("the event never came"));
    }
  }

  const Options& options_;
  const WatchedKeys& keys_;
  const Schedule& puts_;
  Worker& worker_;
  Rpc& rpc_;
  const uint64_t first_turn_;

  etcdserverpb::WatchRequest request_;
  etcdserverpb::WatchResponse response_;
  absl::flat_hash_map<int64_t, Watch> watches_;
  bool is_listening_ = false;
  uint64_t events_due_ = 0;
  TimePoint last_activity_;
};

// Lets another program measure the server between the phases.
absl::Status Hold(const std::string& path) {
  if (!std::ofstream(path)) return absl::ErrnoToStatus(errno, "making --hold-file " + path);
  while (access(path.c_str(), F_OK) == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Report> RunWatch(const Options& options, const Cluster& cluster) {
  const WatchedKeys keys(options);
  Engine engine(options, cluster, {"watch-create", "put", "watch-event"});
  std::vector<std::unique_ptr<WatchStream>> streams;
  for (size_t i = 0; i < options.streams; ++i) {
    streams.push_back(std::make_unique<WatchStream>(options, keys, engine, i));
    streams.back()->CreateInNextPhase();
  }
  engine.RunPhase("watches", uint64_t{options.streams} * options.watches_per_stream);
  if (Report report = engine.MakeReport(); report.series[kCreations].stats.Failures() > 0) {
    report.series.resize(1);
    return report;
  }

  if (!options.hold_file.empty()) RETURN_IF_ERROR(Hold(options.hold_file));

  uint64_t expected = options.total;
  for (const auto& stream : streams) {
    expected += stream->events_due();
    stream->ListenInNextPhase();
  }
  engine.AddClients(kPut,
                    [&](size_t) { return std::make_unique<StampedPutScript>(options, keys); });
  engine.RunPhase("puts and events", expected);
  return engine.MakeReport();
}

}  // namespace bulkhead::bench
