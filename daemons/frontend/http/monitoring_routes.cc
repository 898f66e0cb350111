#include "daemons/frontend/http/monitoring_routes.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <sys/resource.h>

#include <string>
#include <utility>
#include <vector>

#include "shared/api/versions.h"
#include "shared/base/log.h"
#include "shared/base/version.h"
#include "shared/gateway/json_encoder.h"
#include "shared/gateway/odd_paths.h"
#include "shared/gateway/plain_error.h"
#include "shared/metrics/exposition.h"
#include "shared/metrics/names.h"
#include "shared/net/grpc_metrics.h"

namespace bulkhead::frontend {
namespace {

namespace names = metrics::names;
using metrics::Counter;
using metrics::Family;
using metrics::StateGauge;

const StateGauge quota("etcd_server_quota_backend_bytes", "The store's quota.");
const Family<StateGauge> server_version("etcd_server_version", "The etcd release that is served.",
                                        {"server_version"});
// Not a StateGauge, which would keep the old version through an upgrade.
const Family<metrics::Gauge> own_version("bulkhead_version", "Front ends that run this release.",
                                         {"version"});
const Family<StateGauge> features("etcd_server_feature_enabled", "Whether a feature gate is on.",
                                  {"name", "stage"});
const Counter healthy_answers("etcd_server_health_success", "Answers of /health that were good.");
const Counter unhealthy_answers("etcd_server_health_failures", "Answers of /health that were bad.");
const Family<StateGauge> last_checks("etcd_server_healthcheck", "Whether a check last passed.",
                                     {"type", "name"});
const Family<Counter> checks("etcd_server_healthchecks_total", "Checks of /livez and /readyz.",
                             {"type", "name", "status"});
const Family<Counter> scrapes("promhttp_metric_handler_requests_total", "Scrapes of /metrics.",
                              {"code"});

void NoteSettings(const Config& config) {
  quota.Set(config.quota_backend_bytes);
  server_version.With({kEtcdVersion}).Set(1);
  own_version.With({kVersion}).Set(1);
  features.With({"CompactHashCheck", "ALPHA"}).Set(config.compact_hash_check);
  features.With({"InitialCorruptCheck", "ALPHA"}).Set(config.initial_corrupt_check);
  features.With({"LeaseCheckpoint", "ALPHA"}).Set(config.lease_checkpoint);
  features.With({"SetMemberLocalAddr", "ALPHA"}).Set(config.set_member_local_addr);
  features.With({"StopGRPCServiceOnDefrag", "ALPHA"}).Set(config.stop_grpc_service_on_defrag);
}

// Adds a gauge that is computed at each scrape. Kept in this process's metrics table, it would be
// stale in the scrapes that other front ends answer.
void AddGauge(metrics::Values& values, const std::string& name, const char* help, const char* label,
              const std::vector<std::pair<std::string, double>>& series) {
  metrics::FamilyValues& family = values[name];
  family = {{metrics::Kind::kLastGauge, name, help, {label}, {}}, {}};
  for (const auto& [label_value, value] : series) family.series[{label_value}] = {value};
}

std::string Scrape(const MemberState& member) {
  scrapes.With({"200"}).Add();
  metrics::Reading reading = metrics::ReadMember();
  net::AddUnusedCodes(reading.values);
  const std::string version = EtcdClusterVersion(member.store().downgraded != 0);
  AddGauge(reading.values, "etcd_cluster_version", "The cluster's etcd version.", "cluster_version",
           {{version.substr(0, version.rfind('.')), 1}});
  AddGauge(reading.values, "bulkhead_alarm_active", "Whether any member has raised an alarm.",
           "alarm",
           {{"NOSPACE", member.store().no_space_alarm != 0},
            {"CORRUPT", member.store().corrupt_alarm != 0}});
  return metrics::Exposition(std::move(reading));
}

std::string JsonString(std::string_view text) {
  std::string json;
  gateway::AppendJsonString(text, json);
  return json;
}

uint64_t Whole(double value) { return static_cast<uint64_t>(value); }

std::string RaftStatus(const ipc::Role& role, const metrics::Reading& reading) {
  const bool leads = role.leader != 0 && role.leader == role.member_id;
  std::vector<std::string> progress;
  if (const auto found = reading.values.find(names::kFollowerMatch);
      leads && found != reading.values.end()) {
    for (const auto& [labels, cells] : found->second.series) {
      progress.push_back(
          absl::StrCat(JsonString(labels[0]), R"(:{"match":)", Whole(cells[0]), "}"));
    }
  }
  return absl::StrCat(R"({"id":")", log::Hex(role.member_id), R"(","term":)", role.term,
                      R"(,"commit":)", Whole(reading.Value(names::kCommitted)), R"(,"lead":")",
                      log::Hex(role.leader), R"(","raftState":")",
                      leads ? "StateLeader" : "StateFollower", R"(","applied":)",
                      Whole(reading.Value(names::kApplied)), R"(,"progress":{)",
                      absl::StrJoin(progress, ","), "}}");
}

// The command line is left out, since it may hold a password and anyone may ask.
std::string Variables(const MemberState& member) {
  const metrics::Reading reading = metrics::ReadMember();
  uint64_t resident_bytes = 0;
  std::vector<std::string> processes;
  for (const metrics::ProcessReading& process : reading.processes) {
    if (process.pid == 0) continue;
    resident_bytes += process.usage.resident_bytes;
    processes.push_back(absl::StrCat(R"({"component":)", JsonString(process.component),
                                     R"(,"pid":)", process.pid, R"(,"resident_bytes":)",
                                     process.usage.resident_bytes, "}"));
  }
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return absl::StrCat("{\n\"cmdline\": [\"bulkhead\"],\n\"file_descriptor_limit\": ",
                      files.rlim_cur, ",\n\"memstats\": {\"Sys\":", resident_bytes,
                      "},\n\"processes\": [", absl::StrJoin(processes, ","),
                      "],\n\"raft.status\": ", RaftStatus(member.role(), reading), "\n}\n");
}

// Null for a path that is not one of Go's debugging pages.
const char* Advice(const std::string& path) {
  if (path == "/debug/pprof" || path.starts_with("/debug/pprof/")) {
    return "Bulkhead is not a Go program, and has no pprof.\n"
           "For each process's CPU and memory, run: bulkheadctl top --data-dir DIR\n"
           "For a CPU profile of one of them, run: perf record -g -p PID\n";
  }
  if (path == "/debug/requests" || path == "/debug/events") {
    return "Bulkhead keeps no list of recent requests.\n"
           "To follow requests through its processes, use --enable-distributed-tracing.\n"
           "To log the slow ones, lower --warning-unary-request-duration.\n";
  }
  return nullptr;
}

}  // namespace

net::HttpService WithMetrics(const Config& config, const MemberState& member,
                             net::HttpService next) {
  NoteSettings(config);
  return [&member, next = std::move(next)](
             net::HttpExchange& exchange) -> std::unique_ptr<net::HttpHandler> {
    if (gateway::AnswerOddPath(exchange)) return nullptr;
    if (exchange.request().path != "/metrics") return next(exchange);
    exchange.Respond(200, metrics::kExpositionType, Scrape(member));
    return nullptr;
  };
}

net::HttpService WithDebugPages(const MemberState& member, net::HttpService next) {
  return [&member, next = std::move(next)](
             net::HttpExchange& exchange) -> std::unique_ptr<net::HttpHandler> {
    const std::string& path = exchange.request().path;
    if (path == "/debug/vars" && exchange.request().method != "GET") {
      exchange.AddHeader("Allow", "GET");
      gateway::RespondPlainError(exchange, 405, "Method Not Allowed\n");
    } else if (path == "/debug/vars") {
      exchange.Respond(200, "application/json; charset=utf-8", Variables(member));
    } else if (const char* advice = Advice(path)) {
      // With this header, `go tool pprof` shows the text.
      exchange.AddHeader("X-Go-Pprof", "1");
      exchange.Respond(404, "text/plain; charset=utf-8", advice);
    } else {
      return next(exchange);
    }
    return nullptr;
  };
}

void CountHealth(bool healthy) { (healthy ? healthy_answers : unhealthy_answers).Add(); }

void CountCheck(std::string_view path, std::string_view name, bool passed) {
  const std::string_view type = path.starts_with("/livez") ? "livez" : "readyz";
  last_checks.With({type, name}).Set(passed);
  checks.With({type, name, passed ? "success" : "error"}).Add();
}

}  // namespace bulkhead::frontend
