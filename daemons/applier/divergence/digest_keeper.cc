#include "daemons/applier/divergence/digest_keeper.h"

#include <utility>

#include "shared/base/log.h"

namespace bulkhead::applier {
namespace {

// Never 0, which stands for a hash that is not yet known.
uint64_t Known(uint64_t hash) { return hash == 0 ? 1 : hash; }

// Adds each key's current record to `hash`. History is left out, since it depends on which etcd
// release compacted it, and the hash checks cover it.
BackgroundHash::Step HashKeysStep(uint64_t hash) {
  return [hash, unread = KeyRange()](const View& view,
                                     Budget& budget) mutable -> std::optional<uint64_t> {
    ValueReader values(view, /*sweeps=*/true);
    std::string body;
    TableCursor rows(view.database(), Table::kLatest, unread,
                     {.snapshot = view.snapshot(), .fill_cache = false});
    for (rows.First(); rows.valid(); rows.Next()) {
      if (budget.exhausted()) {
        unread.begin = rows.key();
        return std::nullopt;
      }
      Record record;
      view.database().Verify(record.Decode(rows.key(), rows.value()), Table::kLatest);
      body.clear();
      values.Load(record).AppendBody(body);
      hash = HashBytes(HashBytes(hash, record.key), body);
      budget.SpendOnRow(record.key.size() + rows.value().size());
      values.Charge(budget);
    }
    return hash;
  };
}

}  // namespace

void DigestKeeper::OnLoaded() {
  start_hash_.reset();
  values_ = {digest().value};
  last_asked_.Clear();
}

void DigestKeeper::OnApplied() {
  if (digest().start_index == store_.progress().applied_index) {
    values_.clear();
    BeginStartHash();
  }
  if (values_.size() == kValuesKept) values_.pop_front();
  values_.push_back(digest().value);
}

void DigestKeeper::BeginStartHash() {
  const uint64_t hash = state_.HashAllButKeys();
  start_hash_.reset();
  if (store_.progress().keys == 0) {
    store_.ChangeDigest().start_hash = Known(hash);
  } else {
    start_hash_.emplace(host_, store_, HashKeysStep(hash));
  }
}

void DigestKeeper::OnTurnEnd() {
  const std::optional<uint64_t> hash = start_hash_ ? start_hash_->result() : std::nullopt;
  if (!hash) return;
  store_.ChangeDigest().start_hash = Known(*hash);
  start_hash_.reset();
}

// An unfinished start hash cannot be resumed: its view does not outlive a restart, and no snapshot
// carries it.
bool DigestKeeper::needs_start() const { return digest().start_hash == 0 && !start_hash_; }

std::optional<notepb::Digest> DigestKeeper::At(uint64_t index) {
  const uint64_t start_index = digest().start_index;
  if (start_index == 0) return std::nullopt;
  if (last_asked_.index() != index || last_asked_.start_index() != start_index) {
    const uint64_t age = store_.progress().applied_index - index;
    if (age >= values_.size()) return std::nullopt;
    last_asked_.set_index(index);
    last_asked_.set_start_index(start_index);
    last_asked_.set_value(values_[values_.size() - 1 - age]);
  }
  last_asked_.set_start_hash(digest().start_hash);
  last_asked_.set_diverged(diverged());
  return last_asked_;
}

void DigestKeeper::MarkDiverged(const char* evidence) {
  if (diverged()) return;
  const uint64_t index = store_.progress().applied_index;
  log::Error("this member's data differs from the majority's, so it serves no client",
             {{"evidence", evidence}, {"applied-index", index}});
  RunningDigest& changed = store_.ChangeDigest();
  changed.diverged_at = index;
  // Change the digest too, so that it keeps differing even if the evidence is something that it
  // does not cover.
  changed.Fold({});
}

void DigestKeeper::CompareWithMajority(const notepb::Digest& majority) {
  const std::optional<notepb::Digest> own = At(majority.index());
  if (!own || own->start_index() != majority.start_index()) return;
  const bool knows_start = own->start_hash() != 0 && majority.start_hash() != 0;
  if (knows_start && own->start_hash() != majority.start_hash()) {
    MarkDiverged("its keys, leases, users, roles or alarms differed when the digest started");
  } else if (own->value() != majority.value()) {
    MarkDiverged("an entry of the log had another effect here");
  } else if (knows_start && majority.index() > digest().diverged_at) {
    if (diverged() || std::exchange(matched_start_, own->start_index()) != own->start_index())
      log::Info("this member's data matches the majority's", {{"applied-index", own->index()}});
    // A diverged member can match again only if it is the sole voter, since its digest counts in no
    // other majority.
    if (diverged()) store_.ChangeDigest().diverged_at = 0;
  }
}

}  // namespace bulkhead::applier
