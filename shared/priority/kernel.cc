#include "shared/priority/kernel.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>

#include "shared/base/fd.h"
#include "shared/base/status.h"

namespace bulkhead::priority {
namespace {

constexpr int kIoWhoThread = 1;
constexpr int kIoClassShift = 13;
constexpr int kCpusMax = 8192;  // The most that a kernel can be built for.

using CpuMask = std::array<cpu_set_t, kCpusMax / CPU_SETSIZE>;

absl::Status Outcome(int64_t result, const char* call) {
  return result == 0 || errno == ESRCH ? absl::OkStatus() : ErrnoError(call);
}

}  // namespace

const char* IoClassName(IoClass io_class) {
  constexpr std::array kNames = {"none", "realtime", "best-effort", "idle"};
  return kNames[static_cast<size_t>(io_class)];
}

absl::StatusOr<CpuSet> ParseCpus(std::string_view text) {
  CpuSet cpus;
  for (const absl::string_view range :
       absl::StrSplit(ToAbsl(text), absl::ByAnyChar(", "), absl::SkipEmpty())) {
    const std::vector<absl::string_view> ends = absl::StrSplit(range, '-');
    int first = 0;
    int last = 0;
    if (ends.size() > 2 || !absl::SimpleAtoi(ends.front(), &first) ||
        !absl::SimpleAtoi(ends.back(), &last) || first > last || last >= kCpusMax) {
      cpus.clear();
      break;
    }
    for (int cpu = first; cpu <= last; ++cpu) cpus.insert(cpu);
  }
  if (cpus.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("expected CPU numbers below ", kCpusMax, ", such as 0-3,8"));
  }
  return cpus;
}

std::string FormatCpus(const CpuSet& cpus) {
  std::string text;
  for (const int cpu : cpus) {
    if (!cpus.contains(cpu - 1)) {
      absl::StrAppend(&text, text.empty() ? "" : ",", cpu);
    } else if (!cpus.contains(cpu + 1)) {
      absl::StrAppend(&text, "-", cpu);
    }
  }
  return text;
}

int GetNice(pid_t thread) {
  errno = 0;
  const int nice = getpriority(PRIO_PROCESS, static_cast<id_t>(thread));
  return errno == 0 ? nice : 0;
}

IoPriority GetIoPriority(pid_t thread) {
  const int64_t value = syscall(SYS_ioprio_get, kIoWhoThread, thread);
  const int64_t io_class = value >> kIoClassShift;
  if (io_class <= 0 || io_class > static_cast<int>(IoClass::kIdle)) return {};
  return {static_cast<IoClass>(io_class), static_cast<int>(value & kIoLevelMax)};
}

CpuSet GetCpus(pid_t thread) {
  CpuMask mask{};
  CpuSet cpus;
  if (sched_getaffinity(thread, sizeof mask, mask.data()) != 0) return cpus;
  for (int cpu = 0; cpu < kCpusMax; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.insert(cpu);
  }
  return cpus;
}

int GetOomScoreAdj(pid_t process) {
  int score = 0;
  const std::string text = ReadKernelFile(absl::StrCat("/proc/", process, "/oom_score_adj"));
  return absl::SimpleAtoi(text, &score) ? score : 0;
}

absl::Status SetNice(pid_t thread, int nice) {
  return Outcome(setpriority(PRIO_PROCESS, static_cast<id_t>(thread), nice), "setpriority");
}

absl::Status SetIoPriority(pid_t thread, IoPriority io) {
  const int value = static_cast<int>(io.io_class) << kIoClassShift | io.level;
  return Outcome(syscall(SYS_ioprio_set, kIoWhoThread, thread, value), "ioprio_set");
}

absl::Status SetCpus(pid_t thread, const CpuSet& cpus) {
  CpuMask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  return Outcome(sched_setaffinity(thread, sizeof mask, mask.data()), "sched_setaffinity");
}

absl::Status SetOomScoreAdj(pid_t process, int score) {
  return WriteKernelFile(absl::StrCat("/proc/", process, "/oom_score_adj"), absl::StrCat(score));
}

std::vector<pid_t> ThreadsOf(pid_t process) {
  std::vector<pid_t> threads;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(absl::StrCat("/proc/", process, "/task"), error);
       !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
    if (pid_t id = 0; absl::SimpleAtoi(entry->path().filename().string(), &id))
      threads.push_back(id);
  }
  return threads;
}

std::string CgroupDirOf(pid_t process) {
  const std::string lines = ReadKernelFile(absl::StrCat("/proc/", process, "/cgroup"));
  for (absl::string_view line : absl::StrSplit(lines, '\n')) {
    // A path with ".." is outside our cgroup namespace.
    if (!absl::ConsumePrefix(&line, "0::") || absl::StartsWith(line, "/..")) continue;
    for (const char* mount : {"/sys/fs/cgroup", "/sys/fs/cgroup/unified"}) {
      if (struct statfs info{}; statfs(mount, &info) == 0 && info.f_type == CGROUP2_SUPER_MAGIC)
        return absl::StrCat(mount, line == "/" ? "" : line);
    }
  }
  return {};
}

std::string ReadKernelFile(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = read(file.get(), buffer.data(), buffer.size())) != 0;) {
    if (size < 0) return {};
    text.append(buffer.data(), static_cast<size_t>(size));
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

absl::Status WriteKernelFile(const std::string& path, std::string_view text) {
  const Fd file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (!file.valid() || write(file.get(), text.data(), text.size()) < 0)
    return ErrnoError("cannot write " + path);
  return absl::OkStatus();
}

}  // namespace bulkhead::priority
