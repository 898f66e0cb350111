#include "tools/ctl/operate/component.h"

#include <absl/strings/str_cat.h>
#include <absl/time/time.h>

#include <algorithm>
#include <iostream>
#include <memory>
#include <nlohmann/json.hpp>

#include "shared/base/status.h"
#include "tools/ctl/operate/member_flags.h"
#include "tools/ctl/text/console.h"

namespace bulkhead::ctl {
namespace {

using control::ComponentStatus;
using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

constexpr Duration kListTimeout = std::chrono::seconds(10);
// The member limits each step of a replacement. This is for a supervisor that is itself stuck.
constexpr Duration kChangeTimeout = std::chrono::minutes(15);

absl::Status CheckFormat(const Globals& globals) {
  const std::string& format = globals.write_out;
  if (format == "simple" || format == "table" || format == "json") return absl::OkStatus();
  return absl::InvalidArgumentError("--write-out must be simple, table or json for this command");
}

void PrintJson(const Json& json) {
  std::cout << json.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
}

void PrintColumns(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i + 1 < row.size(); ++i)
      absl::StrAppend(&line, row[i], std::string(widths[i] - row[i].size() + 2, ' '));
    std::cout << Wrap(line, row.back());
  }
}

Json ToJson(const priority::Observed& observed) {
  return {{"nice", observed.nice},
          {"io_class", observed.io_class},
          {"io_level", observed.io_level},
          {"cpus", observed.cpus},
          {"oom_score_adj", observed.oom_score_adj},
          {"cgroup", observed.cgroup},
          {"cpu_weight", observed.cpu_weight},
          {"io_weight", observed.io_weight},
          {"memory_max", observed.memory_max}};
}

Json ToJson(const ComponentStatus& status) {
  return {{"name", status.name},
          {"pid", status.pid},
          {"version", status.version},
          {"state", status.state},
          {"uptime_seconds", std::chrono::duration<double>(status.uptime).count()},
          {"restarts", status.restarts},
          {"crashes", status.crashes},
          {"priorities", status.pid == 0 ? Json() : ToJson(status.priorities)}};
}

Row ToRow(const ComponentStatus& status) {
  const bool up = status.pid != 0;
  const auto uptime = absl::FromChrono(std::chrono::floor<std::chrono::seconds>(status.uptime));
  return {status.name,
          up ? absl::StrCat(status.pid) : "-",
          status.version.empty() ? "-" : status.version,
          status.state,
          up ? absl::FormatDuration(uptime) : "-",
          absl::StrCat(status.restarts),
          up ? status.priorities.Describe() : "-"};
}

absl::Status List(const MemberFlags& member, const Globals& globals) {
  RETURN_IF_ERROR(CheckFormat(globals));
  const auto reply = member.Ask({.command = "list"});
  RETURN_IF_ERROR(reply.status());
  if (!reply->error.empty()) return absl::UnknownError(reply->error);
  if (globals.write_out == "json") {
    Json components = Json::array();
    for (const ComponentStatus& status : reply->components) components.push_back(ToJson(status));
    PrintJson({{"components", components}});
  } else {
    std::vector<Row> rows = {
        {"NAME", "PID", "VERSION", "STATE", "UPTIME", "RESTARTS", "PRIORITIES"}};
    for (const ComponentStatus& status : reply->components) rows.push_back(ToRow(status));
    PrintColumns(rows);
  }
  return absl::OkStatus();
}

// A request that changes the member, and answers with what it did.
struct Change {
  absl::Status Run(const Globals& globals) const {
    RETURN_IF_ERROR(CheckFormat(globals));
    const auto reply = member.Ask(request);
    RETURN_IF_ERROR(reply.status());
    if (globals.write_out == "json") {
      PrintJson({{"notes", reply->notes}, {"error", reply->error}});
    } else {
      for (const std::string& note : reply->notes) std::cout << note << '\n';
    }
    return reply->error.empty() ? absl::OkStatus() : absl::UnknownError(reply->error);
  }

  control::OperatorRequest request;
  MemberFlags member{kChangeTimeout};
};

// Returns where the component's name goes.
std::string& MakeChange(Command& command, const std::string& request) {
  const auto change = std::make_shared<Change>();
  change->request.command = request;
  change->member.AddTo(command);
  command.Does([change](const Globals& globals) { return change->Run(globals); });
  return change->request.component;
}

}  // namespace

void AddComponentCommands(Command root) {
  Command group = root.Add("component", "See and replace the processes of a member on this host.");

  Command list = group.Add("list", "List the member's processes.");
  const auto member = std::make_shared<MemberFlags>(kListTimeout);
  member->AddTo(list);
  list.Does([member](const Globals& globals) { return List(*member, globals); });

  Command restart = group.Add("restart", "Replace a component with a new run of the same build.");
  restart.Required("name", MakeChange(restart, "restart"), "raft, wal, apply, api or supervisor.");

  Command upgrade = group.Add("upgrade", "Replace each component whose binary has changed.");
  upgrade.Option("name", MakeChange(upgrade, "upgrade"),
                 "Only this one: raft, wal, apply, api or supervisor.");

  Command reload = root.Add("reload", "Make a member reread its settings, then upgrade it.");
  MakeChange(reload, "reload");
}

}  // namespace bulkhead::ctl
