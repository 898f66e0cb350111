#include "shared/metrics/usage.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace bulkhead::metrics {
namespace {

// Fields of /proc/PID/stat, as proc(5) numbers them.
constexpr size_t kState = 3;
constexpr size_t kUserTicks = 14;
constexpr size_t kSystemTicks = 15;
constexpr size_t kStartTicks = 22;
constexpr size_t kVirtualBytes = 23;
constexpr size_t kResidentPages = 24;

double Read(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

uint64_t CountFds(const std::string& directory) {
  struct stat facts {};
  if (stat(directory.c_str(), &facts) == 0 && facts.st_size > 0) return facts.st_size;  // Linux 6.2
  uint64_t count = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    ++count;
  }
  return count;
}

}  // namespace

std::optional<Usage> ReadUsage(pid_t pid) {
  const std::string directory = "/proc/" + std::to_string(pid);
  std::string line;
  std::getline(std::ifstream(directory + "/stat"), line);
  const size_t name_end = line.rfind(") ");
  if (name_end == std::string::npos) return std::nullopt;
  const std::vector<std::string> fields = absl::StrSplit(line.substr(name_end + 2), ' ');
  const auto field = [&](size_t number) {
    uint64_t value = 0;
    return number - kState < fields.size() && absl::SimpleAtoi(fields[number - kState], &value)
               ? value
               : 0;
  };
  const auto ticks_per_second = static_cast<double>(sysconf(_SC_CLK_TCK));
  const auto seconds = [&](size_t number) {
    return static_cast<double>(field(number)) / ticks_per_second;
  };
  // Rounded to whole seconds. Otherwise start times would differ from one reading to the next, and
  // look like restarts.
  const double boot = std::floor(Read(CLOCK_REALTIME) - Read(CLOCK_BOOTTIME));
  return Usage{.cpu_seconds = seconds(kUserTicks) + seconds(kSystemTicks),
               .started_unix_seconds = boot + seconds(kStartTicks),
               .resident_bytes = field(kResidentPages) * sysconf(_SC_PAGESIZE),
               .virtual_bytes = field(kVirtualBytes),
               .open_fds = CountFds(directory + "/fd")};
}

}  // namespace bulkhead::metrics
