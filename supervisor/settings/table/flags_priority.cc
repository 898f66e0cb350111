#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <limits>
#include <optional>

#include "shared/base/status.h"
#include "shared/control/protocol.h"
#include "supervisor/settings/flag_kinds.h"
#include "supervisor/settings/priority_settings.h"

namespace bulkhead::supervisor {
namespace {

using ipc::Component;
using priority::IoClass;

constexpr int kWeightMax = 10000;
// Less is surely a number whose unit was forgotten, and no daemon could start in it.
constexpr uint64_t kMemoryBytesMin = 16 << 20;

auto NumberBetween(int min, int max) {
  return [=](std::string_view text) -> absl::StatusOr<int> {
    int number = 0;
    if (absl::SimpleAtoi(ToAbsl(text), &number) && number >= min && number <= max) return number;
    return absl::InvalidArgumentError(
        absl::StrCat("expected a whole number from ", min, " to ", max));
  };
}

// By ionice's names or numbers.
absl::StatusOr<IoClass> ParseIoClass(std::string_view text) {
  for (const IoClass io_class :
       {IoClass::kNone, IoClass::kRealtime, IoClass::kBestEffort, IoClass::kIdle}) {
    if (text == priority::IoClassName(io_class) || text == absl::StrCat(static_cast<int>(io_class)))
      return io_class;
  }
  return absl::InvalidArgumentError("expected realtime, best-effort, idle or none");
}

// As systemd writes sizes, or Kubernetes: 2G, 2Gi and 2GiB are the same.
absl::StatusOr<uint64_t> ParseMemory(std::string_view text) {
  const std::string upper = absl::AsciiStrToUpper(ToAbsl(text));
  absl::string_view digits = upper;
  int shift = 0;
  int unit_shift = 0;
  for (const char* unit : {"K", "M", "G", "T"}) {
    unit_shift += 10;
    for (const char* tail : {"IB", "I", ""}) {
      if (shift == 0 && absl::ConsumeSuffix(&digits, absl::StrCat(unit, tail))) shift = unit_shift;
    }
  }
  uint64_t count = 0;
  const uint64_t count_max = uint64_t{std::numeric_limits<int64_t>::max()} >> shift;
  if (!absl::SimpleAtoi(digits, &count) || count > count_max || count << shift < kMemoryBytesMin) {
    return absl::InvalidArgumentError(
        "expected max, or at least 16M, as bytes or with K, M, G or T");
  }
  return count << shift;
}

template <typename T, typename Parse>
Flag PriorityFlag(Component component, const char* suffix, const char* unset,
                  std::optional<T> ComponentPriorities::*field, Parse parse, std::string help) {
  return {absl::StrCat(control::ComponentName(component), "-", suffix), unset, std::move(help),
          [=](std::string_view text, Settings& settings, Warnings& /*warnings*/) {
            std::optional<T>& value = settings.priorities.of(component).*field;
            value.reset();
            if (text.empty() || text == unset) return absl::OkStatus();
            absl::StatusOr<T> parsed = parse(text);
            if (parsed.ok()) value = *parsed;
            return parsed.status();
          }};
}

void AddFlags(Component component, const std::string& whose, std::vector<Flag>& flags) {
  using P = ComponentPriorities;
  const auto add = [&](const char* suffix, const char* unset, auto field, auto parse,
                       const char* help) {
    flags.push_back(PriorityFlag(component, suffix, unset, field, parse, whose + " " + help));
  };
  add("nice", "auto", &P::nice, NumberBetween(priority::kNiceMin, priority::kNiceMax),
      "nice value, from -20 (first) to 19.");
  add("io-class", "auto", &P::io_class, ParseIoClass,
      "I/O class: realtime, best-effort, idle or none.");
  add("io-level", "auto", &P::io_level, NumberBetween(0, priority::kIoLevelMax),
      "level in its I/O class, from 0 (first) to 7.");
  add("cpus", "auto", &P::cpus, priority::ParseCpus, "CPU affinity, such as 0-3,8.");
  flags.back().is_list = true;
  add("oom-score-adj", "auto", &P::oom_score_adj,
      NumberBetween(-priority::kOomScoreMax, priority::kOomScoreMax),
      "OOM score adjustment, from -1000 (never killed) to 1000.");
  add("cpu-weight", "auto", &P::cpu_weight, NumberBetween(1, kWeightMax),
      "cgroup cpu.weight, from 1 to 10000.");
  add("io-weight", "auto", &P::io_weight, NumberBetween(1, kWeightMax),
      "cgroup io.weight, from 1 to 10000.");
  add("memory-max", "max", &P::memory_max, ParseMemory, "cgroup memory.max, such as 512M or 4G.");
}

}  // namespace

std::vector<Flag> PriorityFlags() {
  std::vector<Flag> flags = {
      Plain("use-cgroups", "true", Nested(&Settings::priorities, &PrioritySettings::use_cgroups),
            "Give each component a sub-group, if the member's cgroup is delegated to it.")};
  AddFlags(Component::kRaft, "Raft's", flags);
  AddFlags(Component::kWal, "The WAL writer's", flags);
  AddFlags(Component::kApply, "The applier's", flags);
  AddFlags(Component::kApi, "The front ends'", flags);
  return flags;
}

}  // namespace bulkhead::supervisor
