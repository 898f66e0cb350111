#include "tools/bench/report.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace bulkhead::bench {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kJsonVersion = 1;
constexpr double kPercentiles[] = {10, 25, 50, 75, 90, 95, 99, 99.9};
constexpr uint64_t kBarWidth = 40;
constexpr uint64_t kProgressWidth = 24;

double Micros(Duration time) { return static_cast<double>(time.count()) / 1e3; }

std::string Millis(Duration time, const Options& options) {
  return absl::StrFormat("%*.*f ms", options.precise ? 13 : 10, options.precise ? 6 : 3,
                         Micros(time) / 1e3);
}

// A server's message must not be able to steer the terminal.
std::string Printable(const std::string& text) {
  std::string out;
  for (const char c : text) {
    const bool is_control = static_cast<unsigned char>(c) < ' ' || c == '\x7f';
    out += is_control ? absl::CHexEscape({&c, 1}) : std::string(1, c);
  }
  return out;
}

void AppendLatencies(const Histogram& latencies, const Options& options, std::string& out) {
  const auto row = [&](const std::string& name, Duration time) {
    absl::StrAppendFormat(&out, "    %-8s%s\n", name, Millis(time, options));
  };
  out += "\n  Latency\n";
  row("mean", latencies.Mean());
  row("stddev", latencies.StandardDeviation());
  row("fastest", latencies.min());
  for (const double percent : kPercentiles) {
    row(absl::StrCat("p", percent), latencies.Percentile(percent));
  }
  row("slowest", latencies.max());

  const std::vector<Histogram::Bar> bars = latencies.Bars();
  uint64_t tallest = 1;
  for (const Histogram::Bar& bar : bars) tallest = std::max(tallest, bar.count);
  out += "\n  Histogram\n";
  for (const Histogram::Bar& bar : bars) {
    const std::string marks((bar.count * kBarWidth + tallest - 1) / tallest, '#');
    absl::StrAppendFormat(&out, "    up to   %s %9d |%s\n", Millis(bar.up_to, options), bar.count,
                          marks);
  }
}

void AppendSamples(const Stats& stats, const Options& options, std::string& out) {
  out += "\n  Each second: successes, then the fastest, mean and slowest\n";
  for (size_t second = 0; second < stats.samples.size(); ++second) {
    const Stats::Sample& sample = stats.samples[second];
    absl::StrAppendFormat(&out, "    %5d %9d", second, sample.count);
    if (sample.count > 0) {
      absl::StrAppend(&out, Millis(sample.min, options), Millis(sample.sum / sample.count, options),
                      Millis(sample.max, options));
    }
    out += '\n';
  }
}

void AppendSeries(const Series& series, const Options& options, std::string& out) {
  const Stats& stats = series.stats;
  absl::StrAppendFormat(&out, "%s: %d succeeded and %d failed in %.*f s, %.1f a second\n",
                        series.name, stats.latencies.count(), stats.Failures(),
                        options.precise ? 9 : 3, Seconds(stats.elapsed),
                        stats.SuccessesPerSecond());
  if (stats.latencies.count() > 0) {
    AppendLatencies(stats.latencies, options, out);
    if (options.sample) AppendSamples(stats, options, out);
  }
  if (!stats.errors.empty()) out += "\n  Errors\n";
  for (const auto& [kind, count] : stats.errors) {
    absl::StrAppendFormat(&out, "    %9d  %s\n", count, Printable(kind));
  }
}

Json SamplesToJson(const Stats& stats) {
  Json samples = Json::array();
  for (const Stats::Sample& sample : stats.samples) {
    Json& json = samples.emplace_back(Json{{"count", sample.count}});
    if (sample.count == 0) continue;
    json["min_us"] = Micros(sample.min);
    json["mean_us"] = Micros(sample.sum / sample.count);
    json["max_us"] = Micros(sample.max);
  }
  return samples;
}

Json StatsToJson(const Stats& stats, const Options& options) {
  const Histogram& latencies = stats.latencies;
  Json latency = {{"min", Micros(latencies.min())},
                  {"mean", Micros(latencies.Mean())},
                  {"stddev", Micros(latencies.StandardDeviation())},
                  {"max", Micros(latencies.max())}};
  for (const double percent : kPercentiles) {
    latency[absl::StrCat("p", percent)] = Micros(latencies.Percentile(percent));
  }
  Json histogram = Json::array();
  for (const Histogram::Bar& bar : latencies.Bars()) {
    histogram.push_back({{"up_to_us", Micros(bar.up_to)}, {"count", bar.count}});
  }
  Json json = {{"succeeded", latencies.count()},
               {"failed", stats.Failures()},
               {"seconds", Seconds(stats.elapsed)},
               {"per_second", stats.SuccessesPerSecond()},
               {"latency_us", latency},
               {"histogram", histogram},
               {"errors", stats.errors}};
  if (options.sample) json["samples"] = SamplesToJson(stats);
  return json;
}

}  // namespace

void Report::AddProblem(const absl::Status& status) {
  if (!status.ok()) problems.emplace_back(status.message());
}

bool Report::IsClean() const {
  return problems.empty() && std::all_of(series.begin(), series.end(), [](const Series& one) {
           return one.stats.errors.empty();
         });
}

std::string FormatText(const Report& report, const Options& options) {
  std::string out;
  for (const Series& series : report.series) {
    if (!out.empty()) out += '\n';
    AppendSeries(series, options, out);
  }
  if (!report.notes.empty() || !report.problems.empty()) out += '\n';
  for (const std::string& note : report.notes) absl::StrAppend(&out, Printable(note), "\n");
  for (const std::string& problem : report.problems) {
    absl::StrAppend(&out, "Problem: ", Printable(problem), "\n");
  }
  return out;
}

std::string FormatJson(const Report& report, const Options& options) {
  Json series = Json::object();
  for (const Series& one : report.series) series[one.name] = StatsToJson(one.stats, options);
  const Json json = {{"version", kJsonVersion}, {"command", options.command},
                     {"ok", report.IsClean()},  {"series", series},
                     {"notes", report.notes},   {"problems", report.problems}};
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string FormatProgress(std::string_view label, uint64_t done, uint64_t total,
                           Duration elapsed) {
  const double share = done >= total ? 1 : static_cast<double>(done) / static_cast<double>(total);
  const double rate = elapsed == Duration() ? 0 : static_cast<double>(done) / Seconds(elapsed);
  const std::string marks(static_cast<size_t>(share * kProgressWidth), '=');
  return absl::StrFormat("%s [%-*s] %3d%% %d/%d %.0f/s", std::string(label),
                         static_cast<int>(kProgressWidth), marks, static_cast<int>(share * 100),
                         done, total, rate);
}

}  // namespace bulkhead::bench
