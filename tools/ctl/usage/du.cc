#include "tools/ctl/usage/du.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <iostream>

#include "shared/usage/usage_table.h"
#include "tools/ctl/cli/output.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/text/progress.h"
#include "tools/ctl/text/user_text.h"
#include "tools/ctl/usage/snapshot_usage.h"

namespace bulkhead::ctl {
namespace {

using operationspb::Usage;
using operationspb::UsageResponse;

struct Flags {
  uint64_t depth = 1;
  uint64_t limit = 20;
  std::string separator = "/";
  std::string snapshot;
};

constexpr const char* kColumns = "%10s %9s %9s  ";

void PrintRow(const Usage& usage, const std::string& name) {
  std::cout << FitLine(
      absl::StrFormat(kColumns, absl::StrCat(usage.keys()), HumanBytes(usage.live_bytes()),
                      HumanBytes(usage.history_bytes())),
      name);
}

void PrintTable(const UsageResponse& response) {
  std::cout << absl::StrFormat(kColumns, "KEYS", "LIVE", "HISTORY") << "PREFIX\n";
  Usage rest = response.total();
  for (const Usage& usage : response.largest()) {
    PrintRow(usage, Printable(usage.prefix()));
    rest.set_keys(rest.keys() - usage.keys());
    rest.set_live_bytes(rest.live_bytes() - usage.live_bytes());
    rest.set_history_bytes(rest.history_bytes() - usage.history_bytes());
  }
  if (const uint64_t more = response.groups() - response.largest_size(); more != 0)
    PrintRow(rest, absl::StrCat("(", more, " more)"));
  PrintRow(response.total(), "(total)");
}

std::string ToJson(const UsageResponse& response) {
  using nlohmann::ordered_json;
  const auto row = [](const Usage& usage) {
    ordered_json object;
    if (!usage.prefix().empty()) SetBytes(object, "prefix", usage.prefix());
    object["keys"] = usage.keys();
    object["live_bytes"] = usage.live_bytes();
    object["history_bytes"] = usage.history_bytes();
    return object;
  };
  ordered_json largest = ordered_json::array();
  for (const Usage& usage : response.largest()) largest.push_back(row(usage));
  return ordered_json{{"revision", response.header().revision()},
                      {"prefixes", response.groups()},
                      {"total", row(response.total())},
                      {"largest", largest}}
      .dump();
}

absl::Status Du(const Invocation& call, const Flags& flags) {
  operationspb::UsageRequest request;
  operationspb::Grouping& grouping = *request.mutable_grouping();
  if (!call.words.empty()) grouping.set_prefix(call.words[0]);
  grouping.set_depth(std::min<uint64_t>(flags.depth, UINT32_MAX));
  grouping.set_separator(flags.separator);
  request.set_limit(std::min<uint64_t>(flags.limit, UINT32_MAX));
  RETURN_IF_ERROR(OrExit(kExitBadArguments, usage::Validate(request)));
  UsageResponse response;
  if (flags.snapshot.empty()) {
    ASSIGN_OR_RETURN(client, Client::Open(call.connection));
    RETURN_IF_ERROR(client->Connect());
    RETURN_IF_ERROR(NeedingBulkhead(client->Call(rpc::kDiskUsage, request, response)));
  } else {
    ASSIGN_OR_RETURN(read, UsageOfSnapshot(flags.snapshot, request));
    response = std::move(read);
  }
  const auto table = [&] { PrintTable(response); };
  return Show(call, {.simple = table, .table = table, .json = [&] { return ToJson(response); }});
}

}  // namespace

void AddDuCommand(Command root) {
  const auto flags = std::make_shared<Flags>();
  root.Add("du", "Show which prefixes hold the keys and their history, largest first.")
      .Takes("[PREFIX]", 0, 1)
      .Option("-d,--depth", flags->depth, "How many separators after PREFIX a row's prefix spans.")
      .Option("--separator", flags->separator, "The byte between a key's parts.")
      .Option("--limit", flags->limit, "The most rows to show.")
      .Option("--snapshot", flags->snapshot, "Read this snapshot file, and not a running member.")
      .NotEmpty()
      .Does([flags](const Invocation& call) { return Du(call, *flags); });
}

}  // namespace bulkhead::ctl
