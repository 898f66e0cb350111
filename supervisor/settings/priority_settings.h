#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "shared/ipc/port.h"
#include "shared/priority/kernel.h"

namespace bulkhead::supervisor {

inline constexpr std::array kPrioritizedComponents = {ipc::Component::kRaft, ipc::Component::kWal,
                                                      ipc::Component::kApply, ipc::Component::kApi};

// What the flags ask for one component. Prioritizer chooses whatever they leave out.
struct ComponentPriorities {
  std::optional<int> nice;
  std::optional<priority::IoClass> io_class;
  std::optional<int> io_level;
  std::optional<priority::CpuSet> cpus;
  std::optional<int> oom_score_adj;
  std::optional<int> cpu_weight;
  std::optional<int> io_weight;
  std::optional<uint64_t> memory_max;  // In bytes.
};

struct PrioritySettings {
  ComponentPriorities& of(ipc::Component component) {
    return components[static_cast<size_t>(component)];
  }

  std::array<ComponentPriorities, kPrioritizedComponents.size()> components;
  bool use_cgroups = true;
};

}  // namespace bulkhead::supervisor
