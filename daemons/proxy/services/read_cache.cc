#include "daemons/proxy/services/read_cache.h"

#include "proto/etcd/kv.pb.h"
#include "shared/api/parse.h"
#include "shared/base/wire.h"
#include "shared/metrics/metrics.h"

namespace bulkhead::proxy {
namespace {

namespace pb = etcdserverpb;

const metrics::Gauge kept("etcd_grpc_proxy_cache_keys_total", "Answers in the cache.");
const metrics::Counter hits("etcd_grpc_proxy_cache_hits_total", "Reads answered from the cache.");
const metrics::Counter misses("etcd_grpc_proxy_cache_misses_total",
                              "Serializable reads whose answer had to be fetched.");

// A page or a count at the current revision costs a member more to validate than to read again.
bool IsWorthKeeping(const pb::RangeRequest& request) {
  return request.serializable() && (request.revision() > 0 || request.range_end().empty() ||
                                    (request.limit() <= 0 && !request.count_only()));
}

// The compare holds if no key in the range has been put since `revision`. If the count of keys is
// also the same, then no key has been deleted either. If the compare fails, the failure branch
// reads the range again. A past revision changes only by being compacted, which makes the count
// fail. A member checks the caller's permission for both branches, whichever it takes.
pb::TxnRequest ValidationTxn(const pb::RangeRequest& request, int64_t revision) {
  pb::TxnRequest txn;
  *txn.add_failure()->mutable_request_range() = request;
  pb::RangeRequest& count = *txn.add_success()->mutable_request_range();
  count.set_key(request.key());
  count.set_serializable(true);
  count.set_count_only(true);
  if (request.revision() > 0) {
    count.set_revision(request.revision());
    return txn;
  }
  count.set_range_end(request.range_end());
  pb::Compare& compare = *txn.add_compare();
  compare.set_key(request.key());
  compare.set_range_end(request.range_end());
  compare.set_target(pb::Compare::MOD);
  compare.set_result(pb::Compare::LESS);
  compare.set_mod_revision(revision + 1);
  return txn;
}

}  // namespace

// The readers with the same request and Caller. A round is one validation or fetch. Readers that
// arrive during a round wait for the next, since the member may already have answered.
class ReadCache::ReadGroup {
 public:
  ReadGroup(ReadCache& cache, std::pair<Caller, std::string> key, pb::RangeRequest request)
      : cache_(cache),
        key_(std::move(key)),
        request_(std::move(request)),
        rpc_(cache.upstream_, OnFailover::kEnd) {}
  ~ReadGroup() { cache_.groups_.erase(key_); }

  void Add(Reader& reader) {
    next_.push_back(reader);
    Advance();
  }

  // Begins the next round, unless a reader still waits for the current round.
  void Advance() {
    if (!round_.empty() || next_.empty()) return;
    round_.swap(next_);
    std::shared_ptr<const Entry> entry = cache_.Find(key_.second);
    if (!entry) return Fetch();
    rpc_.Ask(kTxnPath, key_.first, ValidationTxn(request_, entry->revision).SerializeAsString(),
             [this, entry](const absl::Status& status, std::string_view response) {
               // A plain Range gets the error that the caller should see.
               if (!status.ok() || !UseAnswer(*entry, response)) Fetch();
             });
  }

 private:
  using Readers = boost::intrusive::list<Reader, boost::intrusive::constant_time_size<false>>;

  bool UseAnswer(const Entry& entry, std::string_view bytes) {
    pb::TxnResponse txn;
    if (!ParseMessage(bytes, txn) || txn.responses_size() != 1) return false;
    pb::RangeResponse& range = *txn.mutable_responses(0)->mutable_response_range();
    if (!txn.succeeded()) {
      *range.mutable_header() = txn.header();
      const std::string response = range.SerializeAsString();
      cache_.Keep(key_.second, std::move(range));
      Finish(absl::OkStatus(), response, misses);
      return true;
    }
    if (cache_.upstream_.epoch() != entry.epoch || txn.header().cluster_id() != entry.cluster_id ||
        txn.header().revision() < entry.revision ||
        (request_.revision() <= 0 && range.count() != entry.count))
      return false;
    std::string response;
    wire::AppendBytes(response, pb::RangeResponse::kHeaderFieldNumber,
                      txn.header().SerializeAsString());
    Finish(absl::OkStatus(), response.append(entry.body), hits);
    return true;
  }

  void Fetch() {
    rpc_.Ask(kRangePath, key_.first, key_.second,
             [this](const absl::Status& status, std::string_view bytes) {
               if (status.ok() || absl::IsOutOfRange(status)) cache_.Forget(key_.second);
               if (pb::RangeResponse response;
                   status.ok() && bytes.size() <= kEntryBytesMax && ParseMessage(bytes, response))
                 cache_.Keep(key_.second, std::move(response));
               Finish(status, bytes, misses);
             });
  }

  void Finish(const absl::Status& status, std::string_view response, metrics::Counter counter) {
    for (const Reader& reader : round_) {
      counter.Add();
      reader.done(status, response);
    }
    round_.clear();
    Advance();
  }

  ReadCache& cache_;
  const std::pair<Caller, std::string> key_;
  const pb::RangeRequest request_;
  Readers round_;
  Readers next_;
  Rpc rpc_;
};

ReadCache::Reader::~Reader() {
  unlink();
  group->Advance();
}

std::unique_ptr<ReadCache::Reader> ReadCache::Read(const Caller& caller, std::string_view request,
                                                   Rpc::Done done) {
  pb::RangeRequest parsed;
  if (!ParseMessage(request, parsed) || !IsWorthKeeping(parsed)) return nullptr;
  auto reader = std::make_unique<Reader>();
  reader->done = std::move(done);
  auto& [key, group] = *groups_.try_emplace({caller, std::string(request)}).first;
  reader->group = group.lock();
  if (!reader->group)
    group = reader->group = std::make_shared<ReadGroup>(*this, key, std::move(parsed));
  reader->group->Add(*reader);
  return reader;
}

std::shared_ptr<const ReadCache::Entry> ReadCache::Find(const std::string& request) {
  const auto found = by_request_.find(request);
  if (found == by_request_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return entries_.front();
}

void ReadCache::Keep(const std::string& request, pb::RangeResponse response) {
  Forget(request);
  auto entry = std::make_shared<Entry>();
  entry->request = request;
  entry->epoch = upstream_.epoch();
  entry->cluster_id = response.header().cluster_id();
  entry->revision = response.header().revision();
  entry->count = response.count();
  response.clear_header();
  entry->body = response.SerializeAsString();
  if (entry->bytes() > kEntryBytesMax) return;
  bytes_ += entry->bytes();
  by_request_[request] = entries_.insert(entries_.begin(), std::move(entry));
  while (bytes_ > kBytesMax) Forget(entries_.back()->request);
  kept.Set(entries_.size());
}

void ReadCache::Forget(const std::string& request) {
  const auto found = by_request_.extract(request);
  if (!found) return;
  bytes_ -= (*found.mapped())->bytes();
  entries_.erase(found.mapped());
  kept.Set(entries_.size());
}

}  // namespace bulkhead::proxy
