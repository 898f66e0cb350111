#include "shared/usage/usage_table.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "shared/usage/grouping.h"

namespace bulkhead::usage {
namespace {

using operationspb::Usage;

uint64_t BytesOf(const Usage& usage) { return usage.live_bytes() + usage.history_bytes(); }

bool ComesFirst(const Usage& a, const Usage& b) {
  return BytesOf(a) != BytesOf(b) ? BytesOf(a) > BytesOf(b) : a.prefix() < b.prefix();
}

void AddTo(Usage& usage, const Sizes& sizes) {
  usage.set_keys(usage.keys() + sizes.keys);
  usage.set_live_bytes(usage.live_bytes() + sizes.live_bytes);
  usage.set_history_bytes(usage.history_bytes() + sizes.history_bytes);
}

}  // namespace

absl::Status Validate(const operationspb::UsageRequest& request) {
  if (request.limit() == 0 || request.limit() > kGroupsMax)
    return absl::InvalidArgumentError(absl::StrCat("the limit must be from 1 to ", kGroupsMax));
  return Validate(request.grouping());
}

void UsageTable::Add(std::string_view key, const Sizes& sizes) {
  if (sizes.live_bytes + sizes.history_bytes == 0) return;
  if (const std::string_view group = GroupOf(key, request_.grouping()); group != group_) {
    CloseGroup();
    group_ = group;
  }
  sizes_.keys += sizes.keys;
  sizes_.live_bytes += sizes.live_bytes;
  sizes_.history_bytes += sizes.history_bytes;
}

void UsageTable::CloseGroup() {
  if (!group_) return;
  const Sizes sizes = std::exchange(sizes_, {});
  AddTo(*response_.mutable_total(), sizes);
  response_.set_groups(response_.groups() + 1);
  if (largest_.size() == request_.limit()) {
    if (sizes.live_bytes + sizes.history_bytes <= BytesOf(largest_.front())) return;
    std::ranges::pop_heap(largest_, ComesFirst);
    largest_.pop_back();
  }
  Usage& usage = largest_.emplace_back();
  usage.set_prefix(group_->substr(0, kNameBytesMax));
  AddTo(usage, sizes);
  std::ranges::push_heap(largest_, ComesFirst);
}

operationspb::UsageResponse UsageTable::Finish() {
  CloseGroup();
  std::ranges::sort_heap(largest_, ComesFirst);
  for (Usage& usage : largest_) *response_.add_largest() = std::move(usage);
  return std::move(response_);
}

}  // namespace bulkhead::usage
