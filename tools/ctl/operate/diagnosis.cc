#include "tools/ctl/operate/diagnosis.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "shared/metrics/names.h"
#include "tools/ctl/cli/output.h"
#include "tools/ctl/text/progress.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;
namespace names = metrics::names;
using absl::StrCat;

constexpr uint64_t kQuotaPercentCritical = 95;
constexpr absl::Duration kCertificateLifeCritical = absl::Hours(7 * 24);
constexpr absl::Duration kRecent = absl::Minutes(10);
// A rolling restart of three members can make three.
constexpr int kRecentLeadersMax = 4;
// The log prepares its next segments, and the store needs room to merge files.
constexpr uint64_t kFreeDiskBytesCritical = 200'000'000;

std::string Seconds(double seconds) { return absl::StrFormat("%.1f s", seconds); }

std::string Millis(double seconds) { return absl::StrFormat("%.1f ms", seconds * 1000); }

class Diagnosis {
 public:
  Diagnosis(const Examination& examination, const Thresholds& thresholds)
      : seen_(examination), limits_(thresholds) {
    for (const Probe& probe : seen_.probes) {
      if (probe.status.ok() && IsForeign(probe)) continue;
      if (probe.scrape.status.ok()) measured_.push_back(&probe);
      if (!probe.status.ok()) continue;
      answering_.push_back(&probe);
      if (probe.status->leader() == probe.status->header().member_id() &&
          (leader_ == nullptr || probe.status->raftterm() > leader_->status->raftterm())) {
        leader_ = &probe;
      }
    }
  }

  std::vector<Finding> Run() && {
    Check("quorum", &Diagnosis::Quorum);
    Check("elections", &Diagnosis::Elections);
    Check("stalls", &Diagnosis::Stalls);
    Check("crashes", &Diagnosis::Crashes);
    Check("lag", &Diagnosis::Lag);
    Check("stores", &Diagnosis::Stores);
    Check("alarms", &Diagnosis::Alarms);
    Check("quota", &Diagnosis::Quota);
    Check("disk", &Diagnosis::FreeDisk);
    Check("sync", &Diagnosis::Syncs);
    Check("peers", &Diagnosis::RoundTrips);
    Check("certificates", &Diagnosis::Certificates);
    Check("versions", &Diagnosis::Versions);
    return std::move(findings_);
  }

 private:
  // A check adds a finding for each problem. It returns the text to show if there is no problem, or
  // an empty string if it cannot tell.
  void Check(const char* name, std::string (Diagnosis::*check)()) {
    check_ = name;
    const size_t before = findings_.size();
    const std::string all_well = (this->*check)();
    if (findings_.size() > before) return;
    Add(all_well.empty() ? Severity::kUnknown : Severity::kOk,
        all_well.empty() ? "there is nothing to judge by" : all_well, "");
  }

  void Add(Severity severity, const std::string& text, const std::string& advice) {
    findings_.push_back({check_, severity, text, advice});
  }

  bool IsForeign(const Probe& probe) const {
    return seen_.members.ok() &&
           probe.status->header().cluster_id() != seen_.members->header().cluster_id();
  }

  std::string NameOf(const std::string& id) const {
    if (!seen_.members.ok()) return id;
    for (const pb::Member& member : seen_.members->members()) {
      if (IdText(member.id()) == id && !member.name().empty()) return member.name();
    }
    return id;
  }

  void Reachability(bool has_quorum) {
    for (const Probe& probe : seen_.probes) {
      if (!probe.status.ok()) {
        Add(Severity::kWarning,
            StrCat(probe.name, " does not answer: ", probe.status.status().message()),
            StrCat(
                "Check its service and its log, and that this host may reach it with these "
                "credentials.",
                has_quorum
                    ? " If it is gone for good, run `member remove`, and then add its replacement."
                    : ""));
      } else if (IsForeign(probe)) {
        Add(Severity::kCritical,
            StrCat(probe.endpoint, " belongs to another cluster, ",
                   IdText(probe.status->header().cluster_id())),
            "Correct --endpoints. If it should be in this cluster, it was started or restored "
            "apart: "
            "save its data, empty its directory and add it with `member add`.");
      } else if (probe.status->leader() == 0 && leader_ != nullptr) {
        Add(Severity::kWarning, probe.name + " has no leader, though others have",
            "Check the network and the peer certificates between it and the others.");
      }
    }
  }

  // The most advanced comes first.
  std::string Survivors() const {
    std::vector<const Probe*> survivors = answering_;
    std::ranges::stable_sort(survivors, std::greater(),
                             [](const Probe* probe) { return probe->status->raftindex(); });
    std::string text;
    for (const Probe* probe : survivors)
      absl::StrAppend(&text, "; ", probe->name, " is at index ", probe->status->raftindex());
    return text;
  }

  std::string Quorum() {
    if (!seen_.members.ok()) {
      Reachability(/*has_quorum=*/false);
      Add(Severity::kCritical,
          StrCat("cannot list the members: ", seen_.members.status().message()),
          "Check --endpoints, the TLS flags and --user. Signing in needs a quorum.");
      return "";
    }
    const auto& members = seen_.members->members();
    const auto voters = static_cast<size_t>(std::count_if(
        members.begin(), members.end(), [](const pb::Member& each) { return !each.islearner(); }));
    size_t working = 0;
    for (const Probe* probe : answering_)
      working += !probe->status->islearner() && probe->status->leader() != 0 ? 1 : 0;
    const size_t needed = voters / 2 + 1;
    const bool has_quorum = working >= needed;
    Reachability(has_quorum);
    for (const pb::Member& member : members) {
      if (!member.name().empty()) continue;
      Add(Severity::kWarning,
          StrCat("member ", IdText(member.id()), " was added but has never started"),
          has_quorum ? StrCat("Start it, or run `member remove ", IdText(member.id()), "`.")
                     : "Start it.");
    }
    const std::string count = StrCat(working, " of ", voters, " voters answer and have a leader");
    if (!has_quorum) {
      Add(Severity::kCritical, StrCat("no quorum: ", count, ", and ", needed, " must", Survivors()),
          "Bring the missing members back. If a majority is lost for good, restore a snapshot, or "
          "start the survivor with the highest index with --force-new-cluster.");
    } else if (working == needed && working < voters) {
      Add(Severity::kWarning, count + ": one more failure stops the cluster",
          "Mend the missing members before restarting or upgrading any other.");
    } else if (voters % 2 == 0) {
      Add(Severity::kWarning, StrCat(voters, " voters survive no more failures than ", voters - 1),
          "Add or remove a member.");
    }
    return leader_ == nullptr ? count : StrCat(count, ", ", leader_->name);
  }

  std::string Elections() {
    const Probe* worst = nullptr;
    double most = 0;
    for (const Probe* probe : measured_) {
      const std::optional<double> leaders = probe->scrape.Value(names::kRecentLeaders);
      if (!leaders || *leaders < most) continue;
      most = *leaders;
      worst = probe;
    }
    if (worst == nullptr) return "";
    const std::string count =
        StrCat(most, most == 1 ? " new leader" : " new leaders", " in the last ten minutes");
    if (most > kRecentLeadersMax) {
      Add(Severity::kWarning, StrCat(worst->name, " has seen ", count),
          "Look for stalled disks, crashes and long round trips. Each leader's log says why it "
          "stepped down.");
    }
    return count;
  }

  std::string Stalls() {
    const double limit = std::chrono::duration<double>(limits_.stall).count();
    bool judged = false;
    for (const Probe* probe : measured_) {
      const Scrape& scrape = probe->scrape;
      judged |= scrape.Value(names::kDiskWait).has_value();
      const double disk = scrape.Value(names::kDiskWait).value_or(0);
      if (disk > limit) {
        Add(Severity::kCritical,
            StrCat(probe->name, " has waited ", Seconds(disk), " for its log's disk"),
            "Check that disk. The member catches up by itself once it works.");
      }
      if (const double lag = scrape.Value(names::kApplyLag).value_or(0); lag > limit) {
        Add(Severity::kWarning,
            StrCat("the applier of ", probe->name, " is ", Seconds(lag), " behind its log"),
            "Check its CPU and its data disk, and look for `apply request took too long` in its "
            "log.");
      }
      for (const Sample& delay : scrape.Samples("bulkhead_component_heartbeat_delay_seconds")) {
        const std::string component = delay.Label("component");
        if (delay.value <= limit || (component == "wal" && disk > limit)) continue;
        Add(Severity::kWarning,
            StrCat("the ", component, " process of ", probe->name, " has been stuck for ",
                   Seconds(delay.value)),
            "Run `top` on its host. Unless it waits for a disk, the supervisor restarts it.");
      }
      const auto rose = [&](const char* name) {
        return scrape.Value(name) > probe->earlier.Value(name);
      };
      if (rose("bulkhead_log_lines_dropped_total")) {
        Add(Severity::kWarning, probe->name + " is dropping log lines",
            "Check whatever reads its log output.");
      }
      if (rose("bulkhead_audit_lines_lost_total")) {
        Add(Severity::kWarning, probe->name + " is losing audit lines",
            "Check the disk of its --audit-log.");
      }
    }
    return judged ? "no disk or process is stuck" : "";
  }

  std::string Crashes() {
    bool judged = false;
    for (const Probe* probe : measured_) {
      std::map<std::string, double> counts;
      for (const Sample& sample : probe->scrape.Samples(names::kCrashes))
        counts[sample.Label("component")] = sample.value;
      judged |= !counts.empty();
      std::set<std::string> down;
      for (const Sample& sample : probe->scrape.Samples("bulkhead_component_processes")) {
        if (sample.value == 0) down.insert(sample.Label("component"));
      }
      for (const Sample& sample : probe->scrape.Samples(names::kLastCrash)) {
        const std::string component = sample.Label("component");
        const absl::Duration ago = seen_.now - (absl::UnixEpoch() + absl::Seconds(sample.value));
        if (ago > kRecent) continue;
        const bool is_down = down.contains(component);
        Add(is_down ? Severity::kCritical : Severity::kWarning,
            StrCat("the ", component, " process of ", probe->name, " died ",
                   absl::ToInt64Seconds(std::max(ago, absl::ZeroDuration())), " s ago",
                   is_down ? " and is down" : "",
                   "; deaths since the member started: ", counts[component]),
            "Read the `reason` of `a daemon died` in its log. A full or failing disk is one "
            "cause.");
      }
    }
    return judged ? "no process has died in the last ten minutes" : "";
  }

  std::string FreeDisk() {
    std::optional<uint64_t> least;
    for (const Probe* probe : measured_) {
      const std::vector<Sample>& samples = probe->scrape.Samples(names::kDiskFree);
      const auto fullest = std::ranges::min_element(samples, {}, &Sample::value);
      if (fullest == samples.end()) continue;
      const auto free = static_cast<uint64_t>(std::clamp(fullest->value, 0.0, 1e18));
      least = std::min(least.value_or(free), free);
      if (free >= limits_.free_disk_bytes) continue;
      Add(free < kFreeDiskBytesCritical ? Severity::kCritical : Severity::kWarning,
          StrCat(probe->name, " has ", HumanBytes(free), " free for its ",
                 fullest->Label("dir") == "wal" ? "log" : "store"),
          "Remove other files, or grow the file system. Remove nothing inside the member's "
          "directories.");
    }
    return least ? StrCat("the fullest disk has ", HumanBytes(*least), " free") : "";
  }

  // However few entries it lacks, they were committed a whole window ago.
  bool IsStuck(const Probe& probe) const {
    const std::optional<double> applied = probe.scrape.Value(names::kApplied);
    return limits_.window >= limits_.stall && applied &&
           applied < leader_->earlier.Value(names::kCommitted);
  }

  std::string Lag() {
    if (leader_ == nullptr) return "";
    const uint64_t committed = leader_->status->raftindex();
    uint64_t worst = 0;
    for (const Probe* probe : answering_) {
      const uint64_t lag = committed - std::min(committed, probe->status->raftappliedindex());
      worst = std::max(worst, lag);
      if (lag <= limits_.lag_entries && (lag == 0 || !IsStuck(*probe))) continue;
      const bool has_entries =
          committed - std::min(committed, probe->status->raftindex()) <= lag / 2;
      Add(Severity::kWarning, StrCat(probe->name, " is ", lag, " entries behind the leader"),
          has_entries
              ? "It has the entries but is slow to apply them: check its CPU and its data disk."
              : "The entries are not reaching it: check its network and its log's disk. A "
                "member that has just started catches up by itself.");
    }
    return StrCat("no member is more than ", worst, " entries behind");
  }

  std::string Stores() {
    bool judged = false;
    for (const Probe* probe : measured_) {
      const auto is = [&](const char* name) { return probe->scrape.Value(name) > 0; };
      judged |= probe->scrape.Value("bulkhead_store_diverged").has_value();
      if (is("bulkhead_store_mending")) {
        Add(Severity::kCritical,
            probe->name + " serves no client until it has rebuilt its store, which was bad",
            "It does that by itself, once a majority without it is healthy. Its log has the "
            "cause.");
      } else if (is("bulkhead_store_diverged")) {
        Add(Severity::kCritical,
            probe->name + " serves no client, since its data differs from the majority's",
            "Its log says why it does not mend itself. Stop it, remove member/store from its data "
            "directory, and start it.");
      } else if (is("bulkhead_store_set_aside")) {
        Add(Severity::kWarning, probe->name + " has rebuilt a bad store this week",
            "Check its disk and its memory, and then remove member/store/set-aside. Until then it "
            "will not mend itself again.");
      }
      if (is("etcd_server_snapshot_apply_in_progress_total")) {
        Add(Severity::kWarning, probe->name + " is catching up by a snapshot",
            "It needs disk space for two stores. Restart no other member meanwhile.");
      }
    }
    return judged ? "every store is in service" : "";
  }

  // From Status, which lists them even without a quorum.
  std::string Alarms() {
    std::set<std::string> listed;
    for (const Probe* probe : answering_)
      listed.insert(probe->status->errors().begin(), probe->status->errors().end());
    for (const std::string& error : listed) {
      if (absl::StrContains(error, "NOSPACE")) {
        Add(Severity::kCritical, "writes are refused for lack of space: " + error,
            "Delete keys or raise --quota-backend-bytes, run `compaction` at the present revision "
            "and `defrag --cluster`, and then `alarm disarm`.");
      } else if (absl::StrContains(error, "CORRUPT")) {
        Add(Severity::kCritical, "a member's data differs from the others': " + error,
            "A member that the alarm names rebuilds its store, and then clears it. Otherwise "
            "compare "
            "`endpoint hashkv --cluster`, rebuild the stores that differ, and run `alarm disarm`.");
      }
    }
    return answering_.empty() ? "" : "none is raised";
  }

  std::string Quota() {
    std::optional<uint64_t> worst;
    for (const Probe* probe : answering_) {
      const pb::StatusResponse& status = *probe->status;
      int64_t quota = status.dbsizequota();  // etcd before 3.6 has only the metric.
      for (const Sample& sample : probe->scrape.Samples("etcd_server_quota_backend_bytes")) {
        if (quota == 0 && std::abs(sample.value) < 1e18) quota = static_cast<int64_t>(sample.value);
      }
      if (quota <= 0) continue;
      const auto percent = static_cast<uint64_t>(100.0 * static_cast<double>(status.dbsize()) /
                                                 static_cast<double>(quota));
      worst = std::max(worst.value_or(0), percent);
      if (percent < limits_.quota_percent) continue;
      Add(percent >= kQuotaPercentCritical ? Severity::kCritical : Severity::kWarning,
          StrCat(probe->name, " uses ", percent, "% of its quota of ",
                 HumanBytes(static_cast<uint64_t>(quota))),
          status.dbsizeinuse() < status.dbsize() / 2
              ? "Most of that is free space: run `defrag`."
              : "Run `compaction` or set --auto-compaction-retention, delete keys, or raise "
                "--quota-backend-bytes.");
    }
    return worst ? StrCat("the fullest member uses ", *worst, "%") : "";
  }

  std::string Syncs() {
    std::optional<double> worst;
    for (const Probe* probe : answering_) {
      if (!probe->scrape.status.ok()) {
        Add(Severity::kUnknown,
            StrCat("cannot read /metrics of ", probe->name, ": ", probe->scrape.status.message()),
            "Its syncs and round trips are not checked. Give an endpoint that also serves HTTP.");
      }
      for (const auto& [unused, seconds] : probe->scrape.Percentile99(names::kWalSync)) {
        worst = std::max(worst.value_or(0), seconds);
        if (std::chrono::duration<double>(seconds) <= limits_.sync) continue;
        Add(Severity::kWarning,
            StrCat(probe->name, " syncs its log in ", Millis(seconds), " (99th percentile)"),
            "Give --wal-dir a faster disk, or one that nothing else writes to.");
      }
    }
    if (worst) return StrCat("the slowest log syncs in ", Millis(*worst), " (99th percentile)");
    return measured_.empty() ? "" : "no sync ended while this command watched";
  }

  std::string RoundTrips() {
    if (seen_.members.ok() && seen_.members->members_size() == 1) return "there is only one member";
    for (const Probe* probe : measured_) {
      if (!(probe->scrape.Value("bulkhead_stalled_peers") > 0)) continue;
      Add(Severity::kCritical, probe->name + " has a peer with which only small messages pass",
          "Check the path's MTU. Its log names the peer, in `entries do not reach a peer`.");
    }
    std::optional<double> worst;
    for (const Probe* probe : answering_) {
      for (const auto& [peer, seconds] :
           probe->scrape.Percentile99("etcd_network_peer_round_trip_time_seconds", "To")) {
        if (NameOf(peer) == peer) continue;  // It has been removed.
        worst = std::max(worst.value_or(0), seconds);
        if (std::chrono::duration<double>(seconds) <= limits_.round_trip) continue;
        Add(Severity::kWarning,
            StrCat("a round trip from ", probe->name, " to ", NameOf(peer), " takes ",
                   Millis(seconds), " (99th percentile)"),
            "Look for a congested link or a starved CPU. If they are far apart, set "
            "--heartbeat-interval to about that, and --election-timeout to ten times it.");
      }
    }
    return worst ? StrCat("the slowest round trip takes ", Millis(*worst), " (99th percentile)")
                 : "";
  }

  std::string Certificates() {
    std::map<std::string, absl::Time> expiries;
    if (seen_.own_certificate_expiry)
      expiries["this command's --cert"] = *seen_.own_certificate_expiry;
    for (const Probe& probe : seen_.probes) {
      const auto& samples =
          probe.scrape.Samples("bulkhead_tls_certificate_expiry_timestamp_seconds");
      for (const Sample& sample : samples) {
        if (sample.value <= 0) continue;
        expiries[StrCat("certificate ", sample.Label("common_name"), " in ", sample.Label("flag"),
                        " of ", probe.name)] = absl::UnixEpoch() + absl::Seconds(sample.value);
      }
      if (samples.empty() && probe.scrape.certificate_expiry)
        expiries["the certificate that " + probe.name + " shows clients"] =
            *probe.scrape.certificate_expiry;
    }
    const auto day = [](absl::Time time) {
      return absl::FormatTime("%F %R UTC", time, absl::UTCTimeZone());
    };
    absl::Time first = absl::InfiniteFuture();
    for (const auto& [name, expiry] : expiries) {
      first = std::min(first, expiry);
      const absl::Duration left = expiry - seen_.now;
      if (left > absl::FromChrono(limits_.certificate_life)) continue;
      Add(left < kCertificateLifeCritical ? Severity::kCritical : Severity::kWarning,
          StrCat(name, left < absl::ZeroDuration() ? " expired on " : " expires on ", day(expiry)),
          "Renew it. A member takes up a replaced certificate file without a restart.");
    }
    if (!expiries.empty()) return "the first expires on " + day(first);
    return answering_.empty() ? "" : "none was seen";
  }

  std::string Versions() {
    std::map<std::string, std::vector<std::string>> members;
    std::string downgrade;
    for (const Probe* probe : answering_) {
      bool is_bulkhead = false;
      for (const Sample& sample : probe->scrape.Samples("bulkhead_version")) {
        if (sample.value <= 0) continue;
        members["Bulkhead " + sample.Label("version")].push_back(probe->name);
        is_bulkhead = true;
      }
      // Without its metrics, a Bulkhead member cannot be told from etcd.
      if (!is_bulkhead && probe->scrape.status.ok())
        members["etcd " + probe->status->version()].push_back(probe->name);
      if (probe->status->downgradeinfo().enabled())
        downgrade = probe->status->downgradeinfo().targetversion();
    }
    std::vector<std::string> groups;
    groups.reserve(members.size());
    for (const auto& [version, names] : members)
      groups.push_back(StrCat(version, " on ", absl::StrJoin(names, ", ")));
    if (groups.size() > 1) {
      const bool is_migrating =
          groups.front().starts_with("Bulkhead") && groups.back().starts_with("etcd");
      Add(Severity::kWarning, "mixed versions: " + absl::StrJoin(groups, "; "),
          is_migrating ? "`migration status` gives the next step."
                       : "Finish the upgrade, one member at a time.");
    } else if (std::ranges::any_of(answering_, [](const Probe* probe) {
                 return probe->scrape.Value("bulkhead_etcd_mode") > 0;
               })) {
      Add(Severity::kWarning, "the migration from etcd is not finished",
          "`migration status` gives the next step.");
    }
    if (!downgrade.empty()) {
      Add(Severity::kWarning, "a downgrade to " + downgrade + " is under way",
          "Finish it, or run `downgrade cancel`.");
    }
    return groups.empty() ? "" : groups.front();
  }

  const Examination& seen_;
  const Thresholds& limits_;
  std::vector<const Probe*> answering_;
  // With metrics, which a member serves even if its applier is stuck or down.
  std::vector<const Probe*> measured_;
  const Probe* leader_ = nullptr;
  const char* check_ = "";
  std::vector<Finding> findings_;
};

}  // namespace

std::vector<Finding> Diagnose(const Examination& examination, const Thresholds& thresholds) {
  return Diagnosis(examination, thresholds).Run();
}

}  // namespace bulkhead::ctl
