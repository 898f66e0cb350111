#include "tools/ctl/operate/top_load.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "proto/bulkhead/operations.pb.h"
#include "shared/usage/grouping.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/progress.h"
#include "tools/ctl/text/user_text.h"

namespace bulkhead::ctl {
namespace {

using Json = nlohmann::ordered_json;
using Loads = google::protobuf::RepeatedPtrField<operationspb::Load>;

constexpr std::array<std::string_view, 4> kSorts = {"requests", "bytes", "time", "watchers"};
// For the member to count its watchers, and to wait for a front end that is stuck.
constexpr Duration kPatience = std::chrono::seconds(5);
constexpr const char* kColumns = "%8s %9s %7s %8s  ";

struct Row {
  std::string name;
  std::string user;
  std::array<uint64_t, kSorts.size()> costs{};
};

// Joins the front ends' rows, and puts the heaviest first.
std::vector<Row> Rank(const Loads& loads, size_t sort, size_t limit) {
  std::map<std::pair<std::string, std::string>, Row> joined;
  for (const operationspb::Load& load : loads) {
    Row& row =
        joined.try_emplace({load.name(), load.user()}, Row{load.name(), load.user()}).first->second;
    const std::array costs = {load.requests(), load.bytes(), load.nanoseconds(), load.watchers()};
    std::ranges::transform(row.costs, costs, row.costs.begin(), std::plus());
  }
  std::vector<Row> rows;
  rows.reserve(joined.size());
  for (auto& [key, row] : joined) rows.push_back(std::move(row));
  std::ranges::stable_sort(rows, std::greater(), [sort](const Row& row) {
    return std::pair(row.costs.at(sort), row.costs);
  });
  rows.resize(std::min(rows.size(), limit));
  return rows;
}

std::string Table(const std::vector<Row>& rows, const char* heading, double seconds) {
  std::string text =
      absl::StrFormat(kColumns, "REQ/S", "BYTES/S", "TIME", "WATCHERS") + heading + "\n";
  for (const Row& row : rows) {
    const auto rate = [&](size_t which) {
      return static_cast<double>(row.costs.at(which)) / seconds;
    };
    const std::string name = row.name.empty() ? "(others)" : Printable(row.name);
    text +=
        FitLine(absl::StrFormat(kColumns, absl::StrFormat("%.0f", rate(0)),
                                HumanBytes(static_cast<uint64_t>(rate(1))),
                                absl::StrFormat("%.2f", rate(2) / 1e9), absl::StrCat(row.costs[3])),
                row.user.empty() ? name : name + " " + Printable(row.user));
  }
  return text;
}

Json ToJson(const std::vector<Row>& rows, const char* name) {
  Json list = Json::array();
  for (const Row& row : rows) {
    Json& object = list.emplace_back();
    SetBytes(object, name, row.name);
    if (!row.user.empty()) SetBytes(object, "user", row.user);
    object["requests"] = row.costs[0];
    object["bytes"] = row.costs[1];
    object["seconds"] = static_cast<double>(row.costs[2]) / 1e9;
    object["watchers"] = row.costs[3];
  }
  return list;
}

}  // namespace

void TopLoad::AddTo(Command& command) {
  command.Option("--clients", clients_, "Show who loads the member at --endpoints instead.")
      .Option("--keys", keys_, "Show on which prefixes.")
      .Option("--sort", sort_, "requests, bytes, time or watchers.")
      .Choices({kSorts.begin(), kSorts.end()})
      .Option("--limit", limit_, "The most clients or prefixes to show.")
      .Option("--ports", ports_, "Give each connection a row, rather than each host and user.")
      .Option("--prefix", prefix_, "Count only the calls whose first key begins with this.")
      .Option("--depth", depth_, "How many separators after --prefix a row's prefix spans.")
      .Option("--separator", separator_, "The byte between a key's parts.");
}

absl::Status TopLoad::Connect(const Globals& globals) {
  ASSIGN_OR_RETURN(client, Client::Open(globals.connection));
  client_ = std::move(client);
  return client_->Connect();
}

absl::StatusOr<std::string> TopLoad::Frame(const Globals& globals, Duration interval,
                                           bool fits_screen,
                                           const std::function<bool()>& cancelled) {
  const auto sort = static_cast<size_t>(std::ranges::find(kSorts, sort_) - kSorts.begin());
  if (sort == kSorts.size()) return BadArguments("--sort is requests, bytes, time or watchers");
  operationspb::LoadRequest request;
  request.set_milliseconds(std::min<int64_t>(interval / std::chrono::milliseconds(1), UINT32_MAX));
  request.set_by_port(ports_);
  operationspb::Grouping& grouping = *request.mutable_grouping();
  grouping.set_prefix(prefix_);
  grouping.set_depth(std::min<uint64_t>(depth_, UINT32_MAX));
  grouping.set_separator(separator_);
  RETURN_IF_ERROR(OrExit(kExitBadArguments, usage::Validate(grouping)));
  operationspb::LoadResponse response;
  RETURN_IF_ERROR(NeedingBulkhead(client_->Call(
      rpc::kLoad, request, response, {.timeout = interval + kPatience, .cancelled = cancelled})));

  constexpr size_t kOtherLines = 9;
  const size_t room =
      (std::max(Screen().rows, kOtherLines + 2) - kOtherLines) / (clients_ && keys_ ? 2 : 1);
  const size_t limit = fits_screen ? std::min<size_t>(limit_, room) : limit_;
  const std::vector<Row> clients = Rank(response.clients(), sort, limit);
  const std::vector<Row> prefixes = Rank(response.prefixes(), sort, limit);
  const double seconds = std::chrono::duration<double>(interval).count();
  const std::string member = absl::StrCat(absl::Hex(response.header().member_id()));
  if (globals.write_out == "json") {
    Json view = {{"member", member},
                 {"seconds", seconds},
                 {"silent_front_ends", response.silent_front_ends()}};
    if (clients_) view["clients"] = ToJson(clients, "address");
    if (keys_) view["prefixes"] = ToJson(prefixes, "prefix");
    return view.dump();
  }
  std::string text =
      absl::StrCat("member ", member, ", by ", sort_, "; TIME is calls under way, on average\n");
  if (response.silent_front_ends() != 0)
    absl::StrAppend(&text, "front ends that did not report: ", response.silent_front_ends(), "\n");
  if (clients_) absl::StrAppend(&text, "\n", Table(clients, "CLIENT", seconds));
  if (keys_) absl::StrAppend(&text, "\n", Table(prefixes, "PREFIX", seconds));
  return text;
}

}  // namespace bulkhead::ctl
