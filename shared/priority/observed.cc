#include "shared/priority/observed.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "shared/priority/kernel.h"

namespace bulkhead::priority {

std::string Observed::Describe() const {
  std::string text = absl::StrCat("nice=", nice, " io=", io_class);
  if (io_class != "none" && io_class != "idle") absl::StrAppend(&text, "/", io_level);
  absl::StrAppend(&text, " cpus=", cpus, " oom=", oom_score_adj);
  if (!cpu_weight.empty()) absl::StrAppend(&text, " cpu.weight=", cpu_weight);
  if (!io_weight.empty()) absl::StrAppend(&text, " io.weight=", io_weight);
  if (!memory_max.empty()) absl::StrAppend(&text, " memory.max=", memory_max);
  return text;
}

Observed Observe(pid_t process) {
  const IoPriority io = GetIoPriority(process);
  Observed observed{.nice = GetNice(process),
                    .io_class = IoClassName(io.io_class),
                    .io_level = io.level,
                    .cpus = FormatCpus(GetCpus(process)),
                    .oom_score_adj = GetOomScoreAdj(process),
                    .cgroup = CgroupDirOf(process)};
  if (observed.cgroup.empty()) return observed;
  observed.cpu_weight = ReadKernelFile(observed.cgroup + "/cpu.weight");
  // Lines for single devices may follow the first.
  const std::string weights = ReadKernelFile(observed.cgroup + "/io.weight");
  observed.io_weight =
      std::string(absl::StripPrefix(weights.substr(0, weights.find('\n')), "default "));
  observed.memory_max = ReadKernelFile(observed.cgroup + "/memory.max");
  return observed;
}

}  // namespace bulkhead::priority
