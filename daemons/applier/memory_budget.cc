#include "daemons/applier/memory_budget.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <filesystem>

#include "shared/priority/kernel.h"

namespace bulkhead::applier {
namespace {

constexpr uint64_t kDefaultBytes = 256 << 20;
constexpr uint64_t kBytesMin = 16 << 20;
// A limit also covers the page cache, long reads, leases and perhaps the other daemons.
constexpr uint64_t kLimitDivisor = 6;

}  // namespace

uint64_t StoreMemoryBudget(uint64_t configured, const std::string& cgroup) {
  if (configured != 0) return configured;
  uint64_t budget = kDefaultBytes;
  for (std::filesystem::path group = cgroup; group.has_relative_path();
       group = group.parent_path()) {
    uint64_t limit = 0;
    if (absl::SimpleAtoi(priority::ReadKernelFile(group / "memory.max"), &limit)) {
      budget = std::min(budget, limit / kLimitDivisor);
    }
  }
  return std::max(budget, kBytesMin);
}

}  // namespace bulkhead::applier
