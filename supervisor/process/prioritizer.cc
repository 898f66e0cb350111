#include "supervisor/process/prioritizer.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "shared/base/log.h"
#include "shared/control/protocol.h"
#include "shared/priority/threads.h"

namespace bulkhead::supervisor {
namespace {

using ipc::Component;
using priority::IoClass;
using priority::IoPriority;

// Raft and the WAL writer are raised. Lowering the applier and the front ends instead would hurt on
// a busy host, because every request needs them too. Five steps of nice and these weights both give
// three times the share.
constexpr int kFavouredNiceSteps = 5;
constexpr int kFavouredWeight = 300;
constexpr int kPlainWeight = 100;
constexpr int kPlainIoLevel = 4;
constexpr int kOomStep = 100;

bool IsFavoured(Component component) {
  return component == Component::kRaft || component == Component::kWal;
}

int DefaultNice(Component component) {
  const int own = priority::GetNice(getpid());
  return IsFavoured(component) ? std::max(priority::kNiceMin, own - kFavouredNiceSteps) : own;
}

// If the member is shielded from the OOM killer, the applier and the front ends, whose memory can
// grow, are shielded less. Their score never goes above 0, which would put them ahead of the host's
// other programs.
int DefaultOomScore(Component component) {
  const int own = priority::GetOomScoreAdj(getpid());
  if (IsFavoured(component) || own >= 0 || own == -priority::kOomScoreMax) return own;
  return std::min(0, own + kOomStep);
}

IoPriority ChooseIo(Component component, const ComponentPriorities& asked) {
  const IoPriority own = priority::GetIoPriority(getpid());
  const bool writes_log = component == Component::kWal;
  IoClass io_class = own.io_class;
  if (asked.io_level ? io_class != IoClass::kRealtime : writes_log && io_class == IoClass::kNone)
    io_class = IoClass::kBestEffort;
  io_class = asked.io_class.value_or(io_class);
  if (io_class == IoClass::kNone || io_class == IoClass::kIdle) return {io_class};
  const int inherited = io_class == own.io_class ? own.level : kPlainIoLevel;
  return {io_class, asked.io_level.value_or(writes_log ? 0 : inherited)};
}

template <typename T>
std::string FlagText(const std::optional<T>& value) {
  return value ? absl::StrCat(*value) : "";
}

std::string FlagName(Component component, const std::string& setting) {
  return absl::StrCat("--", control::ComponentName(component), "-", setting);
}

std::vector<std::string> GroupFlagsGiven(PrioritySettings& settings) {
  std::vector<std::string> flags;
  for (const Component component : kPrioritizedComponents) {
    const ComponentPriorities& asked = settings.of(component);
    if (asked.cpu_weight) flags.push_back(FlagName(component, "cpu-weight"));
    if (asked.io_weight) flags.push_back(FlagName(component, "io-weight"));
    if (asked.memory_max) flags.push_back(FlagName(component, "memory-max"));
  }
  return flags;
}

}  // namespace

void Prioritizer::Configure(const PrioritySettings& settings) {
  settings_ = settings;
  refusals_.clear();
  // Once the sub-groups exist, only a restart of the member can remove them.
  if (!cgroups_.ok()) {
    cgroups_ = settings.use_cgroups ? Cgroups::Claim()
                                    : absl::FailedPreconditionError("--use-cgroups is false");
    if (cgroups_.ok()) log::Info("each component has a cgroup", {{"under", cgroups_->dir()}});
  }
  if (cgroups_.ok()) {
    for (const Component component : kPrioritizedComponents) ConfigureGroup(component);
    return;
  }
  const std::vector<std::string> given = GroupFlagsGiven(settings_);
  for (const std::string& flag : given) refusals_[flag] = std::string(cgroups_.status().message());
  const std::string flags = absl::StrJoin(given, " ");
  if (!reported_.insert("cgroups " + flags).second) return;
  if (flags.empty()) {
    log::Info("the components share one cgroup", {{"reason", cgroups_.status()}});
  } else {
    log::Warn("cannot set a priority; going on without it",
              {{"flag", flags}, {"error", cgroups_.status()}});
  }
}

void Prioritizer::ConfigureGroup(Component component) {
  const ComponentPriorities& asked = settings_.of(component);
  const int weight = IsFavoured(component) ? kFavouredWeight : kPlainWeight;
  Report(cgroups_->Set(component, "cpu.weight", absl::StrCat(asked.cpu_weight.value_or(weight))),
         component, "cpu-weight", FlagText(asked.cpu_weight));
  Report(cgroups_->Set(component, "io.weight", absl::StrCat(asked.io_weight.value_or(weight))),
         component, "io-weight", FlagText(asked.io_weight));
  const std::string memory = FlagText(asked.memory_max);
  const absl::Status limited =
      cgroups_->Set(component, "memory.max", memory.empty() ? "max" : memory);
  if (!memory.empty()) Report(limited, component, "memory-max", memory);
}

void Prioritizer::OnStarted(const Child& child) {
  // A daemon that is not known yet was started before the supervisor's exec.
  if (!daemons_.contains(child.pid)) Apply(child.component(), child.pid);
}

void Prioritizer::OnExit(const Child& /*child*/, pid_t pid, bool /*planned*/) {
  daemons_.erase(pid);
}

void Prioritizer::OnSettings(const Settings& settings) {
  Configure(settings.priorities);
  for (const auto& [pid, component] : daemons_) Apply(component, pid);
}

void Prioritizer::Apply(Component component, pid_t process) {
  daemons_[process] = component;
  const ComponentPriorities& asked = settings_.of(component);
  if (cgroups_.ok()) {
    const absl::Status status = cgroups_->Add(component, process);
    if (!status.ok() && reported_.insert("move").second)
      log::Warn("cannot move a daemon to its cgroup", {{"error", status}});
  }
  Report(priority::SetProcessNice(process, asked.nice.value_or(DefaultNice(component))), component,
         "nice", FlagText(asked.nice));

  const absl::Status io = priority::SetProcessIoPriority(process, ChooseIo(component, asked));
  if (asked.io_class) {
    Report(io, component, "io-class", priority::IoClassName(*asked.io_class));
  } else {
    Report(io, component, "io-level", FlagText(asked.io_level));
  }

  const priority::CpuSet cpus = asked.cpus.value_or(priority::GetCpus(getpid()));
  absl::Status pinned = priority::SetProcessCpus(process, cpus);
  if (const priority::CpuSet got = priority::GetCpus(process); !got.empty() && got != cpus) {
    pinned = absl::FailedPreconditionError("not all of those CPUs are available; it runs on " +
                                           priority::FormatCpus(got));
  }
  Report(pinned, component, "cpus", asked.cpus ? priority::FormatCpus(cpus) : "");

  const int score = asked.oom_score_adj.value_or(DefaultOomScore(component));
  if (score != priority::GetOomScoreAdj(process)) {
    Report(priority::SetOomScoreAdj(process, score), component, "oom-score-adj",
           FlagText(asked.oom_score_adj));
  }
}

void Prioritizer::Report(const absl::Status& status, Component component,
                         const std::string& setting, const std::string& given) {
  if (status.ok()) return;
  if (!given.empty()) refusals_[FlagName(component, setting)] = std::string(status.message());
  const std::string flag = FlagName(component, setting) + "=" + (given.empty() ? "auto" : given);
  // A default that is refused for one component is refused for the others too.
  if (!reported_.insert(given.empty() ? setting : flag).second) return;
  log::Warn("cannot set a priority; going on without it", {{"flag", flag}, {"error", status}});
}

}  // namespace bulkhead::supervisor
