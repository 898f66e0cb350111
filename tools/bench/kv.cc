// The commands that read and write keys.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <future>
#include <map>

#include "proto/etcd/kv.pb.h"
#include "proto/etcd/maintenance.pb.h"
#include "shared/base/prefix_end.h"
#include "shared/base/random.h"
#include "shared/base/status.h"
#include "tools/bench/checks.h"
#include "tools/bench/commands.h"
#include "tools/bench/data.h"
#include "tools/bench/engine.h"

namespace bulkhead::bench {
namespace {

using etcdserverpb::PutRequest;
using etcdserverpb::RangeRequest;
using etcdserverpb::RangeResponse;

constexpr Method kCompact{"/etcdserverpb.KV/Compact"};
constexpr Method kHashKv{"/etcdserverpb.Maintenance/HashKV"};
constexpr Method kTxn{"/etcdserverpb.KV/Txn"};

// Makes a run's puts, and remembers each client's last, to read the newest back at the end.
class Writes {
 public:
  explicit Writes(const Options& options) : options_(options), last_(options.clients) {}

  void Fill(uint64_t index, PutRequest& put) const {
    ChooseKey(options_, seed_, index, *put.mutable_key());
    MakeValue(seed_ + index, options_.val_size, *put.mutable_value());
  }

  void Acknowledge(size_t client, uint64_t index, int64_t revision) {
    last_[client] = {revision, index};
  }

  void ReadBack(const Cluster& cluster, Report& report) const {
    const auto [revision, index] = *std::max_element(last_.begin(), last_.end());
    if (revision == 0) return;
    PutRequest put;
    Fill(index, put);
    RangeRequest request;
    request.set_key(put.key());
    RangeResponse response;
    absl::Status status = cluster.Call(kRange, request, response);
    if (status.ok()) status = CheckReadBack(put.value(), revision, response);
    report.AddProblem(While("reading the last write back", status));
  }

 private:
  const Options& options_;
  const uint64_t seed_ = RandomId();
  std::vector<std::pair<int64_t, uint64_t>> last_;  // Revision and index.
};

class PutScript final : public Script {
 public:
  PutScript(Writes& writes, size_t client) : writes_(writes), client_(client) {}

  const Message& Request(uint64_t index) override {
    index_ = index;
    writes_.Fill(index, request_);
    return request_;
  }

  Message& response() override { return response_; }

  absl::Status Check() override {
    RETURN_IF_ERROR(order_.CheckWrite(response_.header()));
    writes_.Acknowledge(client_, index_, response_.header().revision());
    return absl::OkStatus();
  }

 private:
  Writes& writes_;
  const size_t client_;
  uint64_t index_ = 0;
  PutRequest request_;
  etcdserverpb::PutResponse response_;
  RevisionOrder order_;
};

class RangeScript final : public Script {
 public:
  RangeScript(const RangeRequest& request, const RangeResponse& first)
      : request_(request), first_(first) {}

  const Message& Request(uint64_t) override { return request_; }
  Message& response() override { return response_; }

  absl::Status Check() override {
    RETURN_IF_ERROR(order_.CheckRead(response_.header(), request_.serializable()));
    RETURN_IF_ERROR(CheckRange(request_, response_));
    return CheckSameRange(first_, response_);
  }

 private:
  const RangeRequest request_;  // A copy, since serialising a message writes to it.
  const RangeResponse& first_;
  RangeResponse response_;
  RevisionOrder order_;
};

RangeRequest MakeRange(const Options& options) {
  RangeRequest request;
  const std::string unbounded(1, '\0');
  request.set_key(options.key.empty() ? unbounded : options.key);
  request.set_range_end(options.prefix ? PrefixEnd(options.key) : options.range_end);
  if (options.command == "txn-mixed" && options.range_end.empty()) request.set_range_end(unbounded);
  request.set_serializable(options.consistency == "s");
  request.set_limit(options.limit);
  request.set_count_only(options.count_only);
  request.set_keys_only(options.keys_only);
  return request;
}

// Counts writes in the first series and reads in the second.
class TxnScript final : public Script {
 public:
  TxnScript(const Options& options, double read_share, Writes& writes, size_t client)
      : read_share_(read_share), writes_(writes), client_(client) {
    *read_.add_success()->mutable_request_range() = MakeRange(options);
    for (uint32_t i = 0; i < options.txn_ops; ++i) write_.add_success();
  }

  const Message& Request(uint64_t index) override {
    is_read_ = static_cast<double>(Scramble(index) >> 11) * 0x1p-53 < read_share_;
    if (is_read_) return read_;
    first_put_ = index * write_.success_size();
    for (int i = 0; i < write_.success_size(); ++i) {
      writes_.Fill(first_put_ + i, *write_.mutable_success(i)->mutable_request_put());
    }
    return write_;
  }

  Message& response() override { return response_; }
  size_t series() const override { return is_read_ ? 1 : 0; }

  absl::Status Check() override {
    RETURN_IF_ERROR(CheckTxn(is_read_ ? read_ : write_, response_));
    if (is_read_) {
      return order_.CheckRead(response_.header(), read_.success(0).request_range().serializable());
    }
    RETURN_IF_ERROR(order_.CheckWrite(response_.header()));
    writes_.Acknowledge(client_, first_put_, response_.header().revision());
    return absl::OkStatus();
  }

 private:
  const double read_share_;
  Writes& writes_;
  const size_t client_;
  bool is_read_ = false;
  uint64_t first_put_ = 0;
  etcdserverpb::TxnRequest read_;
  etcdserverpb::TxnRequest write_;
  etcdserverpb::TxnResponse response_;
  RevisionOrder order_;
};

// A linearizable read, so the member has also applied this revision.
absl::StatusOr<int64_t> CurrentRevision(const Options& options, Connection& connection) {
  RangeRequest request;
  MakeKey(0, options.key_size, *request.mutable_key());
  request.set_count_only(true);
  RangeResponse response;
  RETURN_IF_ERROR(connection.Call(kRange, request, response, options.request_timeout));
  return response.header().revision();
}

absl::Status CompactUntil(const std::future<void>& stop, const Options& options,
                          const Cluster& cluster) {
  etcdserverpb::CompactionRequest request;
  etcdserverpb::CompactionResponse response;
  while (stop.wait_for(options.compact_interval) == std::future_status::timeout) {
    const absl::StatusOr<int64_t> current = CurrentRevision(options, cluster.connection(0));
    RETURN_IF_ERROR(current.status());
    if (*current - options.compact_index_delta <= request.revision()) continue;
    request.set_revision(*current - options.compact_index_delta);
    // OUT_OF_RANGE means that someone has compacted further already.
    const absl::Status status = cluster.Call(kCompact, request, response);
    if (!absl::IsOutOfRange(status)) RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

absl::Status CompareHashes(const Options& options, const Cluster& cluster, Report& report) {
  etcdserverpb::HashKVRequest request;
  std::map<int64_t, uint32_t> hashes;  // By compacted revision, which a hash depends on.
  for (const std::string& endpoint : options.endpoints) {
    const auto connection = cluster.Dial(endpoint);
    RETURN_IF_ERROR(connection.status());
    const absl::StatusOr<int64_t> current = CurrentRevision(options, **connection);
    RETURN_IF_ERROR(current.status());
    if (request.revision() == 0) request.set_revision(*current);
    etcdserverpb::HashKVResponse response;
    const TimePoint began = Clock::now();
    RETURN_IF_ERROR((*connection)->Call(kHashKv, request, response, options.request_timeout));
    report.notes.push_back(absl::StrFormat("%s has hash %d at revision %d (took %.3f s)", endpoint,
                                           response.hash(), request.revision(),
                                           Seconds(Clock::now() - began)));
    if (hashes.emplace(response.compact_revision(), response.hash()).first->second !=
        response.hash()) {
      return WrongAnswer("they differ");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Report> RunPut(const Options& options, const Cluster& cluster) {
  Writes writes(options);
  Engine engine(options, cluster, {"put"});
  engine.AddClients(kPut, [&](size_t i) { return std::make_unique<PutScript>(writes, i); });

  std::promise<void> stop;
  std::future<absl::Status> compaction;
  if (options.compact_interval > Duration()) {
    compaction = std::async(std::launch::async, CompactUntil, stop.get_future(), std::cref(options),
                            std::cref(cluster));
  }
  engine.RunPhase("put", options.total);
  stop.set_value();

  Report report = engine.MakeReport();
  if (compaction.valid()) report.AddProblem(While("compacting", compaction.get()));
  writes.ReadBack(cluster, report);
  if (options.check_hashkv) {
    report.AddProblem(While("comparing hashes", CompareHashes(options, cluster, report)));
  }
  return report;
}

absl::StatusOr<Report> RunRange(const Options& options, const Cluster& cluster) {
  const RangeRequest request = MakeRange(options);
  RangeResponse first;
  RETURN_IF_ERROR(While("reading once", cluster.Call(kRange, request, first)));

  Engine engine(options, cluster, {"range"});
  engine.AddClients(kRange, [&](size_t) { return std::make_unique<RangeScript>(request, first); });
  engine.RunPhase("range", options.total);
  Report report = engine.MakeReport();
  report.notes.push_back(absl::StrCat("keys in the range: ", first.count()));
  return report;
}

absl::StatusOr<Report> RunTxn(const Options& options, const Cluster& cluster) {
  const bool is_mixed = options.command == "txn-mixed";
  const double read_share = is_mixed ? options.rw_ratio / (options.rw_ratio + 1) : 0;
  std::vector<std::string> series = {"txn-put"};
  if (is_mixed) series.emplace_back("txn-range");

  Writes writes(options);
  Engine engine(options, cluster, series);
  engine.AddClients(
      kTxn, [&](size_t i) { return std::make_unique<TxnScript>(options, read_share, writes, i); });
  engine.RunPhase(options.command, options.total);
  Report report = engine.MakeReport();
  writes.ReadBack(cluster, report);
  return report;
}

}  // namespace bulkhead::bench
