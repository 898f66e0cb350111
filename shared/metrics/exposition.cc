#include "shared/metrics/exposition.h"

#include <absl/strings/str_cat.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <numeric>

#include "shared/metrics/names.h"

namespace bulkhead::metrics {
namespace {

// The one value of a series, which starts at 0.
double& At(Values& values, Kind kind, const std::string& name, const char* help,
           std::vector<std::string> labels = {}, const LabelValues& label_values = {}) {
  FamilyValues& family = values[name];
  family.description = {kind, name, help, std::move(labels), {}};
  return family.series.try_emplace(label_values, 1).first->second.front();
}

double Limit(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return static_cast<double>(limit.rlim_cur);
}

void AddTotals(const std::vector<ProcessReading>& processes, Values& values) {
  const auto gauge = [&](const char* name, const char* help) -> double& {
    return At(values, Kind::kSumGauge, name, help);
  };
  for (const ProcessReading& process : processes) {
    const Usage& usage = process.usage;
    At(values, Kind::kCounter, "process_cpu_seconds_total", "CPU time of all the processes.") +=
        process.seat_cpu_seconds;
    gauge("process_resident_memory_bytes", "Resident memory, summed over the processes.") +=
        static_cast<double>(usage.resident_bytes);
    gauge("process_virtual_memory_bytes", "Address space, summed over the processes.") +=
        static_cast<double>(usage.virtual_bytes);
    for (const char* name : {"process_open_fds", "os_fd_used"}) {
      gauge(name, "Open descriptors, summed over the processes.") +=
          static_cast<double>(usage.open_fds);
    }
    double& start = gauge("process_start_time_seconds", "When the oldest process began.");
    if (usage.started_unix_seconds > 0 && (start == 0 || usage.started_unix_seconds < start)) {
      start = usage.started_unix_seconds;
    }
  }
  for (const char* name : {"process_max_fds", "os_fd_limit"}) {
    gauge(name, "How many descriptors one process may open.") = Limit(RLIMIT_NOFILE);
  }
  gauge("process_virtual_memory_max_bytes", "The limit on one process's address space.") =
      Limit(RLIMIT_AS);
}

void AddComponent(const ProcessReading& process, Values& values) {
  const auto at = [&](Kind kind, const std::string& name, const char* help) -> double& {
    return At(values, kind, "bulkhead_component_" + name, help, {"component"}, {process.component});
  };
  at(Kind::kCounter, "cpu_seconds_total", "CPU time, with that of earlier runs.") +=
      process.seat_cpu_seconds;
  at(Kind::kSumGauge, "resident_memory_bytes", "Resident memory.") +=
      static_cast<double>(process.usage.resident_bytes);
  at(Kind::kSumGauge, "processes", "Processes that are running.") += process.pid != 0 ? 1 : 0;
  double& delay = at(Kind::kSumGauge, "heartbeat_delay_seconds",
                     "How long the supervisor's last ping waited, or has waited so far.");
  delay = std::max(delay, Seconds(process.heartbeat_delay));
  for (const auto& [from, bytes] : process.waiting_bytes) {
    At(values, Kind::kSumGauge, "bulkhead_ring_depth_bytes",
       "Sent by one component, and not yet dealt with by the other.", {"from", "to"},
       {from, process.component}) += static_cast<double>(bytes);
  }
}

void AppendNumber(double number, std::string& out) {
  constexpr double kExactMax = 1e15;
  constexpr int kDigits = 16;
  if (std::isnan(number)) return absl::StrAppend(&out, "NaN");
  if (std::isinf(number)) return absl::StrAppend(&out, number < 0 ? "-Inf" : "+Inf");
  if (std::abs(number) < kExactMax && number == std::trunc(number))
    return absl::StrAppend(&out, static_cast<int64_t>(number));
  std::array<char, 32> text;
  out.append(
      text.data(),
      std::to_chars(text.begin(), text.end(), number, std::chars_format::general, kDigits).ptr);
}

void AppendLabel(std::string_view name, std::string_view value, std::string& labels) {
  if (!labels.empty()) labels += ',';
  labels.append(name).append("=\"");
  while (true) {
    const auto is_special = [](char c) { return c == '\\' || c == '"' || c == '\n'; };
    const size_t plain = std::ranges::find_if(value, is_special) - value.begin();
    labels.append(value.substr(0, plain));
    if (plain == value.size()) break;
    labels += {'\\', value[plain] == '\n' ? 'n' : value[plain]};
    value.remove_prefix(plain + 1);
  }
  labels += '"';
}

void AppendSample(std::string_view name, std::string_view suffix, std::string_view labels,
                  double value, std::string& out) {
  out.append(name).append(suffix);
  if (!labels.empty()) out.append("{").append(labels).append("}");
  out += ' ';
  AppendNumber(value, out);
  out += '\n';
}

void AppendHistogram(const Description& family, const std::string& labels,
                     const std::vector<double>& cells, std::string& out) {
  AppendSample(family.name, "_count", labels, std::accumulate(cells.begin() + 1, cells.end(), 0.0),
               out);
  AppendSample(family.name, "_sum", labels, cells.front(), out);
  std::string bucket = labels + (labels.empty() ? "le=\"" : ",le=\"");
  const size_t bound_at = bucket.size();
  double count = 0;
  for (size_t i = 0; i <= family.bounds.size(); ++i) {
    bucket.resize(bound_at);
    AppendNumber(
        i < family.bounds.size() ? family.bounds[i] : std::numeric_limits<double>::infinity(),
        bucket);
    bucket += '"';
    count += cells[1 + i];
    AppendSample(family.name, "_bucket", bucket, count, out);
  }
}

// In Prometheus's text format, with the labels in alphabetical order as etcd has them.
void AppendFamily(const FamilyValues& values, std::string& out) {
  const Description& family = values.description;
  const bool is_histogram = family.kind == Kind::kHistogram;
  const char* const type = is_histogram                    ? "histogram"
                           : family.kind == Kind::kCounter ? "counter"
                                                           : "gauge";
  if (!family.help.empty()) absl::StrAppend(&out, "# HELP ", family.name, " ", family.help, "\n");
  absl::StrAppend(&out, "# TYPE ", family.name, " ", type, "\n");
  std::vector<size_t> order(family.labels.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) -> const std::string& { return family.labels[i]; });
  std::string labels;
  for (const auto& [label_values, cells] : values.series) {
    labels.clear();
    for (const size_t i : order) AppendLabel(family.labels[i], label_values[i], labels);
    if (is_histogram) {
      AppendHistogram(family, labels, cells, out);
    } else {
      AppendSample(family.name, "", labels, cells.front(), out);
    }
  }
}

}  // namespace

std::string Exposition(Reading reading) {
  AddTotals(reading.processes, reading.values);
  if (reading.values.contains(names::kCommitted)) {
    At(reading.values, Kind::kSumGauge, "bulkhead_apply_lag_entries",
       "Entries that are committed and not yet applied.") = reading.ApplyLag();
  }
  for (const ProcessReading& process : reading.processes) {
    if (!process.component.empty()) AddComponent(process, reading.values);
  }
  std::string text;
  for (const auto& [name, family] : reading.values) {
    if (!family.series.empty()) AppendFamily(family, text);
  }
  return text;
}

}  // namespace bulkhead::metrics
