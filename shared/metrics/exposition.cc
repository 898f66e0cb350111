#include "shared/metrics/exposition.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>
#include <sys/resource.h>

#include <algorithm>
#include <limits>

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

prometheus::ClientMetric::Histogram Cumulate(const Buckets& bounds,
                                             const std::vector<double>& cells) {
  prometheus::ClientMetric::Histogram histogram;
  histogram.sample_sum = cells.front();
  for (size_t i = 0; i <= bounds.size(); ++i) {
    histogram.sample_count += static_cast<uint64_t>(cells[1 + i]);
    histogram.bucket.push_back(
        {histogram.sample_count,
         i < bounds.size() ? bounds[i] : std::numeric_limits<double>::infinity()});
  }
  return histogram;
}

prometheus::MetricFamily Convert(const FamilyValues& values) {
  using prometheus::MetricType;
  const Description& description = values.description;
  prometheus::MetricFamily family{description.name, description.help, MetricType::Gauge, {}};
  if (description.kind == Kind::kCounter) family.type = MetricType::Counter;
  if (description.kind == Kind::kHistogram) family.type = MetricType::Histogram;
  for (const auto& [labels, cells] : values.series) {
    prometheus::ClientMetric& metric = family.metric.emplace_back();
    for (size_t i = 0; i < labels.size(); ++i) {
      metric.label.push_back({description.labels[i], labels[i]});
    }
    std::sort(metric.label.begin(), metric.label.end());
    metric.counter.value = metric.gauge.value = cells.front();
    if (description.kind == Kind::kHistogram) {
      metric.histogram = Cumulate(description.bounds, cells);
    }
  }
  return family;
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
  std::vector<prometheus::MetricFamily> families;
  for (const auto& [name, family] : reading.values) {
    if (!family.series.empty()) families.push_back(Convert(family));
  }
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace bulkhead::metrics
