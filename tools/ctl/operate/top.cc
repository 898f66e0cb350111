#include "tools/ctl/operate/top.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <thread>
#include <utility>

#include "shared/base/status.h"
#include "tools/ctl/operate/member_flags.h"
#include "tools/ctl/operate/top_load.h"
#include "tools/ctl/text/console.h"

namespace bulkhead::ctl {
namespace {

using Json = nlohmann::ordered_json;

// The kernel counts CPU time in hundredths of a second.
constexpr Duration kIntervalMin = std::chrono::milliseconds(100);
constexpr const char* kClearScreen = "\x1b[H\x1b[2J";

double Rise(const Json& before, const Json& after, const char* key) {
  return std::max(0.0, after.value(key, 0.0) - before.value(key, 0.0));
}

// What happened between two of the supervisor's samples.
Json Compare(const Json& before, const Json& after) {
  const double seconds = std::max(Rise(before, after, "clock_seconds"), 1e-3);
  Json processes = Json::array();
  for (const Json& process : after.at("processes")) {
    Json earlier = Json::object();  // A new process used all its CPU time since then.
    for (const Json& each : before.at("processes")) {
      if (each.at("pid") == process.at("pid")) earlier = each;
    }
    processes.push_back(process);
    processes.back()["cpu_percent"] = 100 * Rise(earlier, process, "cpu_seconds") / seconds;
  }
  std::sort(processes.begin(), processes.end(), [](const Json& a, const Json& b) {
    return std::pair(a.at("name"), a.at("pid")) < std::pair(b.at("name"), b.at("pid"));
  });
  const double syncs = Rise(before, after, "syncs");
  return {{"is_leader", after.value("is_leader", false)},
          {"commits_per_second", Rise(before, after, "committed") / seconds},
          {"syncs_per_second", syncs / seconds},
          {"sync_latency_seconds",
           syncs > 0 ? Json(Rise(before, after, "sync_seconds") / syncs) : Json()},
          {"disk_wait_seconds", after.value("disk_wait_seconds", 0.0)},
          {"apply_lag_entries", static_cast<uint64_t>(after.value("apply_lag", 0.0))},
          {"processes", processes}};
}

std::string BytesText(double bytes) {
  if (bytes < 1024) return absl::StrFormat("%.0fB", bytes);
  if (bytes < 1 << 20) return absl::StrFormat("%.1fKiB", bytes / 1024);
  return absl::StrFormat("%.1fMiB", bytes / (1 << 20));
}

std::string SecondsText(double seconds) {
  return seconds < 1 ? absl::StrFormat("%.1fms", seconds * 1000)
                     : absl::StrFormat("%.1fs", seconds);
}

// A sync that has not returned is in no average yet.
std::string SyncText(const Json& view) {
  const Json& mean = view.at("sync_latency_seconds");
  if (const double wait = view.at("disk_wait_seconds"); mean.is_null() && wait > 0) {
    return ">" + SecondsText(wait);
  }
  return mean.is_null() ? "-" : SecondsText(mean);
}

std::string Table(const Json& view) {
  constexpr const char* kRow = "%-10s %8s %7s %10s %9s %10s %9s %10s\n";
  std::string text = absl::StrFormat(
      "%s, %.0f commits/s, %.0f syncs/s\n\n", view.at("is_leader") ? "leader" : "not the leader",
      view.at("commits_per_second").get<double>(), view.at("syncs_per_second").get<double>());
  absl::StrAppendFormat(&text, kRow, "NAME", "PID", "CPU", "MEMORY", "RING", "HEARTBEAT", "SYNC",
                        "APPLY-LAG");
  for (const Json& process : view.at("processes")) {
    const std::string name = process.at("name");
    const bool is_daemon = name != "supervisor" && name != "trace";
    absl::StrAppendFormat(
        &text, kRow, name, process.at("pid").dump(),
        absl::StrFormat("%.1f%%", process.at("cpu_percent").get<double>()),
        BytesText(process.value("resident_bytes", 0.0)),
        is_daemon ? BytesText(process.value("ring_bytes", 0.0)) : "-",
        is_daemon ? SecondsText(process.value("heartbeat_delay_seconds", 0.0)) : "-",
        name == "wal" ? SyncText(view) : "-",
        name == "apply" ? view.at("apply_lag_entries").dump() : "-");
  }
  return text;
}

struct Top {
  absl::Status Sample(Json& sample) const {
    const auto reply = member.Ask({.command = "top"});
    RETURN_IF_ERROR(reply.status());
    if (!reply->error.empty()) return absl::UnknownError(reply->error);
    sample = Json::parse(reply->text);
    return absl::OkStatus();
  }

  // Takes `interval`, unless q is pressed.
  absl::StatusOr<std::string> Frame(const Globals& globals, KeyReader* keys) {
    if (load.is_wanted()) {
      return load.Frame(globals, interval, /*fits_screen=*/keys != nullptr, [keys] {
        return keys != nullptr && keys->AwaitKey('q', Clock::now() + std::chrono::milliseconds(1));
      });
    }
    if (before.is_null()) RETURN_IF_ERROR(Sample(before));
    const TimePoint next = Clock::now() + interval;
    if (keys != nullptr && keys->AwaitKey('q', next)) return absl::CancelledError();
    std::this_thread::sleep_until(next);
    Json after;
    RETURN_IF_ERROR(Sample(after));
    const Json view = Compare(std::exchange(before, after), after);
    return globals.write_out == "json" ? view.dump() : Table(view);
  }

  absl::Status Show(const Globals& globals) {
    const bool as_json = globals.write_out == "json";
    const bool redraws = !once && !as_json && isatty(STDOUT_FILENO) != 0;
    if (load.is_wanted()) RETURN_IF_ERROR(load.Connect(globals));  // It may ask for a password.
    const auto keys = redraws ? std::make_unique<KeyReader>() : nullptr;
    while (true) {
      const absl::StatusOr<std::string> frame = Frame(globals, keys.get());
      if (keys && absl::IsCancelled(frame.status())) return absl::OkStatus();
      RETURN_IF_ERROR(frame.status());
      std::cout << (redraws ? kClearScreen : "") << *frame << (redraws ? "\nq quits.\n" : "")
                << (as_json || !(once || redraws) ? "\n" : "") << std::flush;
      if (once || !std::cout) return absl::OkStatus();
    }
  }

  absl::Status Run(const Globals& globals) {
    const std::string& format = globals.write_out;
    if (format != "simple" && format != "table" && format != "json") {
      return absl::InvalidArgumentError("top can write out simple, table or json");
    }
    if (interval < kIntervalMin) return absl::InvalidArgumentError("--interval is under 100ms");
    try {
      return Show(globals);
    } catch (const Json::exception& error) {
      return absl::DataLossError(absl::StrCat("cannot read the member's answer: ", error.what()));
    }
  }

  MemberFlags member{std::chrono::seconds(10)};
  Duration interval = std::chrono::seconds(1);
  bool once = false;
  TopLoad load;
  Json before;  // The supervisor's last sample.
};

}  // namespace

void AddTopCommand(Command root) {
  Command command = root.Add("top", "Watch a member's processes, or its clients and keys.");
  const auto top = std::make_shared<Top>();
  top->member.AddTo(command);
  command.Option("--interval", top->interval, "The time between updates.")
      .Option("--once", top->once, "Show one interval, and end.");
  top->load.AddTo(command);
  command.Does([top](const Globals& globals) { return top->Run(globals); });
}

}  // namespace bulkhead::ctl
