#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <iostream>
#include <memory>
#include <utility>

#include "proto/etcd/kv.pb.h"
#include "proto/etcd/maintenance.pb.h"
#include "tools/ctl/cli/output.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/client/parallel.h"
#include "tools/ctl/commands/commands.h"
#include "tools/ctl/commands/membership.h"
#include "tools/ctl/text/box_table.h"
#include "tools/ctl/text/go_text.h"
#include "tools/ctl/text/progress.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;
using Row = std::vector<std::string>;

struct Flags {
  bool whole_cluster = false;
  int64_t revision = 0;
};

struct Health {
  std::string endpoint;
  std::string took;
  std::string error;
};

// Healthy means that a linearizable read works and no alarm is raised.
Health CheckHealth(const Target& target, const std::string& endpoint) {
  const auto client = Client::Open(target.At(endpoint));
  if (!client.ok()) return {endpoint, "", std::string(client.status().message())};
  pb::RangeRequest request;
  request.set_key("health");
  const TimePoint start = Clock::now();
  const absl::Status read = (*client)->Ask<pb::RangeResponse>(rpc::kRange, request).status();
  Health health{endpoint, DurationText(Clock::now() - start), ""};
  if (!read.ok() && !absl::IsPermissionDenied(read)) {
    health.error = std::string(read.message());
  } else if (const auto list =
                 (*client)->Ask<pb::AlarmResponse>(rpc::kAlarmList, pb::AlarmRequest());
             !list.ok()) {
    health.error = "Unable to fetch the alarm list";
  } else if (!list->alarms().empty()) {
    health.error = "Active Alarm(s): ";
    for (const auto& alarm : list->alarms())
      health.error += pb::AlarmType_Name(alarm.alarm()) + " ";
  }
  return health;
}

absl::Status ShowHealth(const Invocation& call, const Flags& flags) {
  ASSIGN_OR_RETURN(target, Target::Resolve(call.connection));
  ASSIGN_OR_RETURN(endpoints, ChooseEndpoints(target, flags.whole_cluster));
  std::vector<Health> all(endpoints.size());
  InParallel(all.size(), [&](size_t i) { all[i] = CheckHealth(target, endpoints[i]); });
  Rows rows;
  bool is_healthy = true;
  for (const Health& each : all) {
    rows.push_back({each.endpoint, BoolText(each.error.empty()), each.took, each.error});
    is_healthy = is_healthy && each.error.empty();
  }
  const auto simple = [&] {
    for (const auto& [endpoint, took, error] : all) {
      if (error.empty()) {
        std::cout << endpoint << " is healthy: successfully committed proposal: took = " << took
                  << '\n';
      } else {
        std::cerr << endpoint << " is unhealthy: failed to commit proposal: " << error << '\n';
      }
    }
  };
  const auto fields = [&] {
    for (const auto& [endpoint, took, error] : all) {
      PrintField("Endpoint", GoQuote(endpoint));
      PrintField("Health", BoolText(error.empty()));
      PrintField("Took", took);
      PrintField("Error", error);
      std::cout << '\n';
    }
  };
  const auto item = [](const Health& each) {
    return absl::StrCat("{\"endpoint\":", JsonString(each.endpoint),
                        ",\"health\":", BoolText(each.error.empty()),
                        ",\"took\":", JsonString(each.took),
                        each.error.empty() ? "" : ",\"error\":" + JsonString(each.error), "}");
  };
  const auto table = [&] { std::cout << BoxTable({"ENDPOINT", "HEALTH", "TOOK", "ERROR"}, rows); };
  RETURN_IF_ERROR(Show(call, {simple, fields, table, [&] { return JsonList(all, item); }}));
  return is_healthy ? absl::OkStatus() : Exit(kExitError, "unhealthy cluster");
}

Row ToRow(const std::string& endpoint, const pb::StatusResponse& status) {
  const auto bytes = [](int64_t size) { return HumanBytes(static_cast<uint64_t>(size)); };
  const int64_t unused =
      status.dbsize() > 0 ? 100 - status.dbsizeinuse() * 100 / status.dbsize() : 0;
  return {endpoint,
          IdText(status.header().member_id()),
          status.version(),
          status.storageversion(),
          bytes(status.dbsize()),
          bytes(status.dbsizeinuse()),
          absl::StrCat(unused, "%"),
          bytes(status.dbsizequota()),
          BoolText(status.leader() == status.header().member_id()),
          BoolText(status.islearner()),
          absl::StrCat(status.raftterm()),
          absl::StrCat(status.raftindex()),
          absl::StrCat(status.raftappliedindex()),
          absl::StrJoin(status.errors(), ", "),
          status.downgradeinfo().targetversion(),
          BoolText(status.downgradeinfo().enabled())};
}

Row ToRow(const std::string& endpoint, const pb::HashKVResponse& hash) {
  return {endpoint, absl::StrCat(hash.hash()), absl::StrCat(hash.hash_revision())};
}

void PrintOwnFields(const std::string& endpoint, const pb::StatusResponse& status) {
  PrintField("Version", GoQuote(status.version()));
  PrintField("StorageVersion", GoQuote(status.storageversion()));
  PrintField("DBSize", status.dbsize());
  PrintField("DBSizeInUse", status.dbsizeinuse());
  PrintField("DBSizeQuota", status.dbsizequota());
  PrintField("Leader", status.leader());
  PrintField("IsLearner", BoolText(status.islearner()));
  PrintField("RaftIndex", status.raftindex());
  PrintField("RaftAppliedIndex", status.raftappliedindex());
  PrintField("Errors", "[" + absl::StrJoin(status.errors(), " ") + "]");
  PrintField("Endpoint", GoQuote(endpoint));
  PrintField("DowngradeTargetVersion", GoQuote(status.downgradeinfo().targetversion()));
  PrintField("DowngradeEnabled", BoolText(status.downgradeinfo().enabled()));
}

void PrintOwnFields(const std::string& endpoint, const pb::HashKVResponse& hash) {
  PrintField("Endpoint", GoQuote(endpoint));
  PrintField("Hash", hash.hash());
  PrintField("HashRevision", hash.hash_revision());
}

struct EndpointQuery {
  Method method;
  const char* noun;
  const char* json_name;
  Row headings;
};

// Asks every endpoint at once, and prints the answers of those that gave one.
template <typename Response>
absl::Status ShowEach(const Invocation& call, const Flags& flags, const MessageLite& request,
                      const EndpointQuery& query) {
  ASSIGN_OR_RETURN(target, Target::Resolve(call.connection));
  ASSIGN_OR_RETURN(endpoints, ChooseEndpoints(target, flags.whole_cluster));
  std::vector<absl::StatusOr<Response>> results(endpoints.size());
  InParallel(results.size(), [&](size_t i) {
    results[i] = AskOnce<Response>(target.At(endpoints[i]), query.method, request);
  });
  std::vector<std::pair<std::string, Response>> answers;
  Rows rows;
  int exit_code = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].ok()) {
      answers.emplace_back(endpoints[i], *results[i]);
      rows.push_back(ToRow(endpoints[i], *results[i]));
    } else {
      std::cerr << "Failed to get the " << query.noun << " of endpoint " << endpoints[i] << " ("
                << results[i].status().message() << ")\n";
      exit_code = ExitCode(results[i].status());
    }
  }
  const auto fields = [&] {
    for (const auto& [endpoint, response] : answers) {
      PrintFields(call, response.header());
      PrintOwnFields(endpoint, response);
      std::cout << '\n';
    }
  };
  const auto item = [&](const auto& answer) {
    return absl::StrCat("{\"Endpoint\":", JsonString(answer.first), ",\"", query.json_name,
                        "\":", Json(answer.second), "}");
  };
  RETURN_IF_ERROR(Show(
      call, {[&] { PrintRows(rows); }, fields, [&] { std::cout << BoxTable(query.headings, rows); },
             [&] { return answers.empty() ? "null" : JsonList(answers, item); }}));
  return exit_code == 0 ? absl::OkStatus() : Exit(exit_code);
}

absl::Status ShowStatus(const Invocation& call, const Flags& flags) {
  const Row headings = {"ENDPOINT",
                        "ID",
                        "VERSION",
                        "STORAGE VERSION",
                        "DB SIZE",
                        "IN USE",
                        "PERCENTAGE NOT IN USE",
                        "QUOTA",
                        "IS LEADER",
                        "IS LEARNER",
                        "RAFT TERM",
                        "RAFT INDEX",
                        "RAFT APPLIED INDEX",
                        "ERRORS",
                        "DOWNGRADE TARGET VERSION",
                        "DOWNGRADE ENABLED"};
  return ShowEach<pb::StatusResponse>(call, flags, pb::StatusRequest(),
                                      {rpc::kStatus, "status", "Status", headings});
}

absl::Status ShowHashes(const Invocation& call, const Flags& flags) {
  pb::HashKVRequest request;
  request.set_revision(flags.revision);
  return ShowEach<pb::HashKVResponse>(
      call, flags, request,
      {rpc::kHashKv, "hash", "HashKV", {"ENDPOINT", "HASH", "HASH REVISION"}});
}

}  // namespace

void AddEndpointCommands(Command root) {
  const auto flags = std::make_shared<Flags>();
  Command endpoint = root.Add("endpoint", "Ask each endpoint about itself.")
                         .Option("--cluster", flags->whole_cluster, kClusterHelp);
  endpoint.Add("health", "Check that each can serve a linearizable read, and has no alarm.")
      .IgnoresWords()
      .Does([flags](const Invocation& call) { return ShowHealth(call, *flags); });
  endpoint
      .Add("status",
           "Print each one's version, size, role and indexes. -w table names the columns.")
      .IgnoresWords()
      .Does([flags](const Invocation& call) { return ShowStatus(call, *flags); });
  endpoint.Add("hashkv", "Print the hash of each one's keys and history.")
      .IgnoresWords()
      .Option("--rev", flags->revision, "Hash up to this revision instead of the latest.")
      .Does([flags](const Invocation& call) { return ShowHashes(call, *flags); });
}

}  // namespace bulkhead::ctl
