#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <sys/types.h>

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

// The kernel's scheduling controls. On Linux all but the OOM score belong to one thread, and pass
// to the threads that it starts. A getter gives the neutral value for a thread that has gone.
namespace bulkhead::priority {

inline constexpr int kNiceMin = -20;
inline constexpr int kNiceMax = 19;
inline constexpr int kIoLevelMax = 7;  // The least favoured.
inline constexpr int kOomScoreMax = 1000;

// The kernel's numbers. With kNone, it derives a best-effort level from the nice value.
enum class IoClass : uint8_t { kNone, kRealtime, kBestEffort, kIdle };
const char* IoClassName(IoClass io_class);

struct IoPriority {
  bool operator==(const IoPriority&) const = default;

  IoClass io_class = IoClass::kNone;
  int level = 0;
};

using CpuSet = std::set<int>;
// As in "0-3,8". Spaces separate too.
absl::StatusOr<CpuSet> ParseCpus(std::string_view text);
std::string FormatCpus(const CpuSet& cpus);

int GetNice(pid_t thread);
IoPriority GetIoPriority(pid_t thread);
CpuSet GetCpus(pid_t thread);
int GetOomScoreAdj(pid_t process);

// A thread that has gone is no error.
absl::Status SetNice(pid_t thread, int nice);
absl::Status SetIoPriority(pid_t thread, IoPriority io);
absl::Status SetCpus(pid_t thread, const CpuSet& cpus);
absl::Status SetOomScoreAdj(pid_t process, int score);

std::vector<pid_t> ThreadsOf(pid_t process);
// The directory of the process's group in cgroup v2, or empty if that is not mounted.
std::string CgroupDirOf(pid_t process);

// For /proc and cgroup files. Reading drops the last newline, and gives nothing on any error.
std::string ReadKernelFile(const std::string& path);
absl::Status WriteKernelFile(const std::string& path, std::string_view text);

}  // namespace bulkhead::priority
