#include "tools/ctl/operate/doctor.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <iostream>
#include <memory>
#include <set>
#include <sstream>
#include <thread>
#include <utility>

#include "shared/tls/x509.h"
#include "tools/ctl/cli/output.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/client/parallel.h"
#include "tools/ctl/operate/diagnosis.h"
#include "tools/ctl/text/box_table.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;

constexpr std::array<const char*, 4> kSeverities = {"ok", "unknown", "warning", "critical"};

const char* NameOf(Severity severity) { return kSeverities.at(static_cast<size_t>(severity)); }

// The error says why, where etcdctl's would only say that time ran out.
template <typename Response>
absl::StatusOr<Response> AskLocally(const Target& target, const char* path,
                                    const MessageLite& request) {
  std::string cause;
  auto response = AskOnce<Response>(target, rpc::LocalRead(path), request, {.cause = &cause});
  if (response.ok() || cause.empty()) return response;
  return absl::UnavailableError(cause);
}

void AskStatus(const Target& target, Probe& probe) {
  probe.status = AskLocally<pb::StatusResponse>(target.At(probe.endpoint), rpc::kStatus.path,
                                                pb::StatusRequest());
}

void AddProbes(const Target& target, std::vector<Probe> fresh, std::vector<Probe>& probes) {
  InParallel(fresh.size() * 2, [&](size_t job) {
    Probe& probe = fresh[job / 2];
    if (job % 2 == 0) return AskStatus(target, probe);
    probe.scrape = Scrape::Fetch(target, probe.endpoint);
  });
  probes.insert(probes.end(), fresh.begin(), fresh.end());
}

bool IsOf(const Probe& probe, const pb::Member& member, const Target& target) {
  if (probe.status.ok()) return probe.status->header().member_id() == member.id();
  const absl::StatusOr<Url> url = target.UrlOf(probe.endpoint);
  const auto& advertised = member.clienturls();
  return url.ok() && std::count(advertised.begin(), advertised.end(), url->text) > 0;
}

// Reaches the members that no endpoint led to, at the URLs that they advertise.
void ProbeMembers(const Target& target, const pb::MemberListResponse& list,
                  std::vector<Probe>& probes) {
  std::vector<Probe> missing;
  for (const pb::Member& member : list.members()) {
    bool is_probed = false;
    for (Probe& probe : probes) {
      if (!IsOf(probe, member, target)) continue;
      if (!member.name().empty()) probe.name = member.name();
      is_probed = true;
    }
    if (is_probed) continue;
    for (const std::string& url : member.clienturls()) missing.push_back({member.name(), url});
  }
  AddProbes(target, missing, probes);
}

// A member may answer at several URLs.
void KeepOneAnswerEach(std::vector<Probe>& probes) {
  std::set<std::pair<uint64_t, uint64_t>> known;
  std::erase_if(probes, [&](const Probe& probe) {
    if (!probe.status.ok()) return false;
    const pb::ResponseHeader& header = probe.status->header();
    return !known.emplace(header.cluster_id(), header.member_id()).second;
  });
}

std::optional<absl::Time> ExpiryOf(const std::string& path) {
  if (path.empty()) return std::nullopt;
  std::ostringstream pem;
  pem << std::ifstream(path).rdbuf();
  const auto chain = tls::ParseCertificates(pem.str());
  if (!chain.ok()) return std::nullopt;
  return tls::NotAfter(chain->front().get());
}

void WatchMetrics(const Target& target, Duration window, std::vector<Probe>& probes) {
  InParallel(probes.size(), [&](size_t i) {
    Probe& probe = probes[i];
    if (!probe.scrape.status.ok()) return;
    std::this_thread::sleep_for(window);
    probe.earlier = std::exchange(probe.scrape, Scrape::Fetch(target, probe.endpoint));
    probe.scrape.KeepOnlySince(probe.earlier);
  });
}

Examination Examine(const Target& target, Duration window) {
  Examination seen{
      absl::UnavailableError("no endpoint answers"), {}, ExpiryOf(target.flags.cert), absl::Now()};
  std::vector<Probe> given;
  given.reserve(target.flags.endpoints.size());
  for (const std::string& endpoint : target.flags.endpoints) given.push_back({endpoint, endpoint});
  AddProbes(target, given, seen.probes);
  for (const Probe& probe : seen.probes) {
    if (!probe.status.ok() || seen.members.ok()) continue;
    seen.members = AskLocally<pb::MemberListResponse>(
        target.At(probe.endpoint), rpc::kMemberList.path, pb::MemberListRequest());
  }
  if (seen.members.ok()) ProbeMembers(target, *seen.members, seen.probes);
  KeepOneAnswerEach(seen.probes);
  // Ask the followers again, after the leader. Otherwise, in a busy cluster, a follower that
  // answered first would seem to lag.
  InParallel(seen.probes.size(), [&](size_t i) {
    Probe& probe = seen.probes[i];
    if (probe.status.ok() && probe.status->leader() != probe.status->header().member_id())
      AskStatus(target, probe);
  });
  WatchMetrics(target, window, seen.probes);
  return seen;
}

absl::Status Doctor(const Globals& globals, const Thresholds& thresholds) {
  ASSIGN_OR_RETURN(target, Target::Resolve(globals.connection));
  const std::vector<Finding> findings = Diagnose(Examine(target, thresholds.window), thresholds);
  Severity worst = Severity::kOk;
  Rows rows;
  for (const Finding& finding : findings) {
    worst = std::max(worst, finding.severity);
    rows.push_back({NameOf(finding.severity), finding.check, finding.text, finding.advice});
  }
  const auto simple = [&] {
    for (const auto& row : rows) {
      std::cout << Wrap(absl::StrFormat("%-9s %-13s ", row[0], row[1]), row[2]);
      if (!row[3].empty()) std::cout << Wrap(std::string(24, ' '), row[3]);
    }
  };
  const auto item = [](const std::vector<std::string>& row) {
    return absl::StrCat("{\"severity\":", JsonString(row[0]), ",\"check\":", JsonString(row[1]),
                        ",\"finding\":", JsonString(row[2]), ",\"advice\":", JsonString(row[3]),
                        "}");
  };
  const auto json = [&] {
    return absl::StrCat("{\"severity\":\"", NameOf(worst), "\",\"findings\":", JsonList(rows, item),
                        "}");
  };
  const auto table = [&] {
    std::cout << BoxTable({"SEVERITY", "CHECK", "FINDING", "ADVICE"}, rows);
  };
  RETURN_IF_ERROR(Show(globals, {.simple = simple, .table = table, .json = json}));
  if (worst < Severity::kWarning) return absl::OkStatus();
  return Exit(worst == Severity::kCritical ? kExitUnhealthy : kExitError);
}

}  // namespace

void AddDoctorCommand(Command root) {
  const auto limits = std::make_shared<Thresholds>();
  root.Add("doctor", "Check every member of a cluster, and say what to do. It changes nothing.")
      .Details(
          "It checks the quorum, elections, stalls, crashes, lag, alarms, quota, free disk, log "
          "syncs, round trips between peers, certificates and versions. It exits with 1 after a "
          "warning, and with 5 if something is critical.")
      .Option("--window", limits->window, "How long to watch. Percentiles cover only this time.")
      .Option("--max-stall", limits->stall, "Warn of a disk or a process that is stuck for longer.")
      .Option("--min-free-disk", limits->free_disk_bytes, "Warn of a disk with fewer bytes free.")
      .Option("--max-lag", limits->lag_entries, "Warn of a member that is more entries behind.")
      .Option("--max-quota-percent", limits->quota_percent, "Warn of a store that is this full.")
      .Option("--max-sync", limits->sync, "Warn if the 99th percentile of log syncs is longer.")
      .Option("--max-round-trip", limits->round_trip, "The same, for round trips between peers.")
      .Option("--min-certificate-life", limits->certificate_life,
              "Warn of one that expires sooner.")
      .Does([limits](const Globals& globals) { return Doctor(globals, *limits); });
}

}  // namespace bulkhead::ctl
