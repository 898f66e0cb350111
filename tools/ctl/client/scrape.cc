#include "tools/ctl/client/scrape.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>

#include "shared/base/status.h"
#include "tools/ctl/client/http_get.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {
namespace {

// name{label="value",...} number
void AddLine(std::string_view line, Scrape& scrape) {
  const size_t name_end = line.find_first_of("{ ");
  if (line.starts_with('#') || name_end == std::string_view::npos) return;
  const std::string name(line.substr(0, name_end));
  line.remove_prefix(name_end);
  Sample sample;
  while (line.starts_with('{') || line.starts_with(',')) {
    const size_t equals = line.find('=');
    if (equals == std::string_view::npos) break;
    const std::string label(line.substr(1, equals - 1));
    line.remove_prefix(equals + 1);
    sample.labels[label] = TakeQuoted(line).value_or("");
  }
  if (absl::SimpleAtod(ToAbsl(line.substr(line.rfind(' ') + 1)), &sample.value))
    scrape.metrics[name].push_back(std::move(sample));
}

}  // namespace

std::string Sample::Label(const std::string& name) const {
  const auto found = labels.find(name);
  return found == labels.end() ? "" : found->second;
}

Scrape Scrape::Fetch(const Target& target, const std::string& endpoint) {
  Scrape scrape;
  const absl::StatusOr<std::string> text =
      BodyOf(HttpGet(target, endpoint, "/metrics", &scrape.certificate_expiry));
  scrape.status = text.status();
  if (!text.ok()) return scrape;
  for (const absl::string_view line : absl::StrSplit(*text, '\n')) AddLine(ToStd(line), scrape);
  return scrape;
}

const std::vector<Sample>& Scrape::Samples(const std::string& name) const {
  static const std::vector<Sample> kNone;
  const auto found = metrics.find(name);
  return found == metrics.end() ? kNone : found->second;
}

std::optional<double> Scrape::Value(const std::string& name) const {
  std::optional<double> sum;
  for (const Sample& sample : Samples(name)) sum = sum.value_or(0) + sample.value;
  return sum;
}

void Scrape::KeepOnlySince(const Scrape& earlier) {
  // A member that has restarted meanwhile has counted from zero.
  const std::string start = "process_start_time_seconds";
  if (std::abs(Value(start).value_or(0) - earlier.Value(start).value_or(0)) > 1) return;
  for (auto& [name, samples] : metrics) {
    if (!name.ends_with("_bucket")) continue;
    std::map<std::map<std::string, std::string>, double> before;
    for (const Sample& sample : earlier.Samples(name)) before[sample.labels] = sample.value;
    for (Sample& sample : samples) sample.value -= before[sample.labels];
  }
}

std::map<std::string, double> Scrape::Percentile99(const std::string& histogram,
                                                   const std::string& label) const {
  std::map<std::string, std::map<double, double>> counts;  // By label, then by upper bound.
  for (const Sample& sample : Samples(histogram + "_bucket")) {
    if (double bound = 0; absl::SimpleAtod(sample.Label("le"), &bound))
      counts[sample.Label(label)][bound] += sample.value;
  }
  std::map<std::string, double> percentiles;
  for (const auto& [name, buckets] : counts) {
    const double total = buckets.rbegin()->second;
    const double rank = std::max(1.0, std::min(0.99 * total, total - 1));
    double floor = 0;
    double below = 0;
    for (const auto& [bound, count] : buckets) {
      if (count >= rank && count > below) {
        percentiles[name] =
            std::isinf(bound) ? floor : floor + (bound - floor) * (rank - below) / (count - below);
        break;
      }
      floor = bound;
      below = count;
    }
  }
  return percentiles;
}

}  // namespace bulkhead::ctl
