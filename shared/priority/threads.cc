#include "shared/priority/threads.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "shared/base/status.h"

namespace bulkhead::priority {
namespace {

struct Background {
  std::string_view name_prefix;
  int nice_steps;
};

// No thread gets the lowest priority, because they take RocksDB's locks, and a starved holder would
// keep the applier waiting. Compaction ranks above scans, because writes stop if it falls far
// behind.
constexpr std::array<Background, 4> kBackground = {
    {{"apply-snapshot", 5}, {"apply-scan", 10}, {"apply-reclaim", 10}, {"rocksdb:low", 5}}};

int NiceSteps(pid_t process, pid_t thread) {
  const std::string name =
      ReadKernelFile(absl::StrCat("/proc/", process, "/task/", thread, "/comm"));
  for (const Background& kind : kBackground) {
    if (name.starts_with(kind.name_prefix)) return kind.nice_steps;
  }
  return 0;
}

// Never the idle class unless the process is in it, since a busy disk would not serve it at all.
IoPriority Below(IoPriority io) {
  return io.io_class == IoClass::kIdle ? io : IoPriority{IoClass::kBestEffort, kIoLevelMax};
}

void Lower(pid_t thread) {
  const pid_t process = getpid();
  const int steps = NiceSteps(process, thread);
  if (steps == 0) return;
  SetNice(thread, std::min(kNiceMax, GetNice(process) + steps)).IgnoreError();
  SetIoPriority(thread, Below(GetIoPriority(process))).IgnoreError();
}

// The main thread goes first, so that any thread that it starts meanwhile inherits the new value.
template <typename Set>
absl::Status ForEachThread(pid_t process, const Set& set) {
  RETURN_IF_ERROR(set(process, 0));
  absl::Status status;
  for (const pid_t thread : ThreadsOf(process)) {
    if (thread != process) status.Update(set(thread, NiceSteps(process, thread)));
  }
  return status;
}

}  // namespace

void LowerThisThread() { Lower(gettid()); }

void LowerBackgroundThreads() {
  for (const pid_t thread : ThreadsOf(getpid())) Lower(thread);
}

absl::Status SetProcessNice(pid_t process, int nice) {
  return ForEachThread(process, [&](pid_t thread, int steps) {
    return SetNice(thread, std::min(kNiceMax, nice + steps));
  });
}

absl::Status SetProcessIoPriority(pid_t process, IoPriority io) {
  return ForEachThread(process, [&](pid_t thread, int steps) {
    const IoPriority wanted = steps > 0 ? Below(io) : io;
    // Even to stay in the realtime class needs a privilege.
    return GetIoPriority(thread) == wanted ? absl::OkStatus() : SetIoPriority(thread, wanted);
  });
}

absl::Status SetProcessCpus(pid_t process, const CpuSet& cpus) {
  return ForEachThread(process, [&](pid_t thread, int /*steps*/) {
    return GetCpus(thread) == cpus ? absl::OkStatus() : SetCpus(thread, cpus);
  });
}

}  // namespace bulkhead::priority
