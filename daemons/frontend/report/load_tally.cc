#include "daemons/frontend/report/load_tally.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <vector>

#include "daemons/frontend/caller/credentials.h"
#include "shared/usage/grouping.h"

namespace bulkhead::frontend {
namespace {

// The largest share that it has of anything.
double WeightOf(const Cost& cost, const Cost& total) {
  const auto share = [&](uint64_t Cost::*part) {
    return static_cast<double>(cost.*part) / static_cast<double>(total.*part + 1);
  };
  return std::max({share(&Cost::requests), share(&Cost::bytes), share(&Cost::nanoseconds),
                   share(&Cost::watchers)});
}

void Fill(const Cost& cost, operationspb::Load& load) {
  load.set_requests(cost.requests);
  load.set_bytes(cost.bytes);
  load.set_nanoseconds(cost.nanoseconds);
  load.set_watchers(cost.watchers);
}

}  // namespace

void Cost::Add(const Cost& other) {
  requests += other.requests;
  bytes += other.bytes;
  nanoseconds += other.nanoseconds;
  watchers += other.watchers;
}

void LoadTally::Count(const net::Call& call, std::string_view key, const Cost& cost) {
  if (!key.starts_with(request_.grouping().prefix())) return;
  if (!key.empty()) {
    const std::string_view prefix =
        usage::GroupOf(key, request_.grouping()).substr(0, kPrefixBytesMax);
    Row& row = prefixes_.Find(absl::Hash<std::string_view>()(prefix));
    if (row.name.empty()) row.name = prefix;
    row.cost.Add(cost);
  }
  std::string_view address = "unknown";
  if (call.account() != nullptr && !call.account()->address().empty())
    address = call.account()->address();
  if (!request_.by_port()) address = address.substr(0, address.rfind(':'));
  const std::string_view common_name = CommonNameOf(call);
  const std::string_view token = TokenOf(call).value_or("");
  Row& row = clients_.Find(token.empty() && common_name.empty()
                               ? absl::HashOf(address)
                               : absl::HashOf(address, token, common_name));
  row.cost.Add(cost);
  if (!row.name.empty()) return;
  row.name = address;
  row.user = std::make_shared<std::string>(common_name.substr(0, kPrefixBytesMax));
  user_names_.Find(call, [name = row.user](std::string_view user) {
    if (!user.empty()) *name = user.substr(0, kPrefixBytesMax);
  });
}

bool LoadTally::is_naming() const {
  return std::ranges::any_of(clients_.rows,
                             [](const auto& each) { return each.second.user.use_count() > 1; });
}

operationspb::LoadResponse LoadTally::Report() const {
  operationspb::LoadResponse response;
  clients_.Report(*response.mutable_clients());
  prefixes_.Report(*response.mutable_prefixes());
  return response;
}

LoadTally::Row& LoadTally::Table::Find(uint64_t hash) {
  if (last != nullptr && hash == last_hash) return *last;
  if (rows.size() >= kRowsMax) DropLighterHalf();
  last_hash = hash;
  last = &rows[hash];
  return *last;
}

void LoadTally::Table::DropLighterHalf() {
  Cost total = others;
  for (const auto& [hash, row] : rows) total.Add(row.cost);
  std::vector<std::pair<double, uint64_t>> weights;
  weights.reserve(rows.size());
  for (const auto& [hash, row] : rows) weights.emplace_back(WeightOf(row.cost, total), hash);
  const auto middle = weights.begin() + std::ssize(weights) / 2;
  std::ranges::nth_element(weights, middle);
  for (auto light = weights.begin(); light != middle; ++light)
    others.Add(rows.extract(light->second).mapped().cost);
}

void LoadTally::Table::Report(google::protobuf::RepeatedPtrField<operationspb::Load>& out) const {
  for (const auto& [hash, row] : rows) {
    operationspb::Load& load = *out.Add();
    load.set_name(row.name);
    if (row.user) load.set_user(*row.user);
    Fill(row.cost, load);
  }
  if (others.requests + others.bytes + others.watchers != 0) Fill(others, *out.Add());
}

}  // namespace bulkhead::frontend
