#include "daemons/applier/state/compares.h"

namespace bulkhead::applier {
namespace {

namespace pb = etcdserverpb;

std::strong_ordering Order(const pb::Compare& compare, const Record& record) {
  switch (compare.target()) {
    case pb::Compare::VERSION:
      return record.version <=> compare.version();
    case pb::Compare::CREATE:
      return record.create_revision <=> compare.create_revision();
    case pb::Compare::MOD:
      return record.mod_revision <=> compare.mod_revision();
    case pb::Compare::VALUE:
      return record.value.compare(compare.value()) <=> 0;
    case pb::Compare::LEASE:
      return record.lease <=> compare.lease();
    default:
      return std::strong_ordering::equal;  // As in etcd, which does not validate these enums.
  }
}

bool HoldsFor(const pb::Compare& compare, const Record* record) {
  if (record == nullptr && compare.target() == pb::Compare::VALUE) return false;
  const std::strong_ordering order = Order(compare, record != nullptr ? *record : Record{});
  switch (compare.result()) {
    case pb::Compare::EQUAL:
      return std::is_eq(order);
    case pb::Compare::NOT_EQUAL:
      return std::is_neq(order);
    case pb::Compare::GREATER:
      return std::is_gt(order);
    case pb::Compare::LESS:
      return std::is_lt(order);
    default:
      return true;
  }
}

bool NeedsValue(const pb::Compare& compare) { return compare.target() == pb::Compare::VALUE; }

}  // namespace

Compares::Compares(const pb::TxnRequest& request, Store& store, Budget& budget) : at_(store.now()) {
  for (const pb::Compare& compare : request.compare()) {
    if (!compare.range_end().empty()) {
      ranges_.push_back({compare, KeyRange::Of(compare.key(), compare.range_end())});
      continue;
    }
    const Record* record = store.Find(compare.key());
    if (record != nullptr && NeedsValue(compare)) record = &store.WithValue(*record);
    budget.SpendOnLookup(record != nullptr ? record->value.size() : 0);
    failed_ = !HoldsFor(compare, record);
    if (failed_) return;
  }
}

std::optional<bool> Compares::result() const {
  if (!failed_ && next_range_ < ranges_.size()) return std::nullopt;
  return !failed_;
}

void Compares::Step(const View& view, Budget& budget) {
  while (!result() && Read(ranges_[next_range_], view, budget)) {
    ++next_range_;
    if (budget.exhausted()) return;
  }
}

bool Compares::Read(Range& range, const View& view, Budget& budget) {
  const pb::Compare& compare = range.compare;
  ValueReader values(view);
  KeyCursor cursor(view, range.unread, at_, /*descending=*/false, budget);
  budget.SpendOnLookup(0);
  while (cursor.Next()) {
    if (const Record* record = cursor.record()) {
      range.has_key = true;
      failed_ = !HoldsFor(compare, NeedsValue(compare) ? &values.Load(*record) : record);
      if (failed_) return true;
    }
    budget.SpendOnRow(cursor.TakeBytesRead());
    values.Charge(budget);
    if (budget.exhausted()) {
      range.unread.begin.assign(cursor.key()).push_back('\0');
      return false;
    }
  }
  if (cursor.interrupted()) return false;
  failed_ = !range.has_key && !HoldsFor(compare, nullptr);
  return true;
}

}  // namespace bulkhead::applier
