#include "supervisor/member/disk_meter.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <thread>
#include <utility>

#include "shared/data_dir/layout.h"
#include "shared/metrics/metrics.h"
#include "shared/metrics/names.h"

namespace bulkhead::supervisor {
namespace {

namespace fs = std::filesystem;
using Gauges = metrics::Family<metrics::StateGauge>;

constexpr Duration kInterval = std::chrono::seconds(5);
constexpr uint64_t kStatBlockBytes = 512;

// Files come and go meanwhile. Nothing if a folder did.
std::optional<uint64_t> BytesIn(const fs::path& dir) {
  uint64_t bytes = 0;
  std::error_code error;
  constexpr auto kOptions = fs::directory_options::skip_permission_denied;  // As lost+found is.
  for (fs::recursive_directory_iterator file(dir, kOptions, error), end; !error && file != end;
       file.increment(error)) {
    if (struct stat facts{}; lstat(file->path().c_str(), &facts) == 0)
      bytes += facts.st_blocks * kStatBlockBytes;
  }
  return error ? std::nullopt : std::optional(bytes);
}

struct Place {
  Place(const char* name, fs::path dir, fs::path volume)
      : dir(std::move(dir)),
        volume(std::move(volume)),
        used(Gauges(metrics::names::kDiskUsed, "Disk space that the files take.", {"dir"})
                 .With({name})),
        free(Gauges(metrics::names::kDiskFree, "Space left on their file system.", {"dir"})
                 .With({name})) {}

  void Measure() const {
    struct statvfs facts {};
    if (statvfs(dir.c_str(), &facts) == 0 || statvfs(volume.c_str(), &facts) == 0)
      free.Set(facts.f_bavail * facts.f_frsize);
    if (const std::optional<uint64_t> bytes = BytesIn(dir)) used.Set(*bytes);
  }

  fs::path dir;
  fs::path volume;  // For until `dir` has been made.
  metrics::StateGauge used;
  metrics::StateGauge free;
};

}  // namespace

void StartDiskMeter(const Config& config) {
  const fs::path store = fs::path(config.data_dir) / data_dir::kMemberDir / data_dir::kStoreDir;
  const std::array places = {Place("store", store, config.data_dir),
                             Place("wal", config.wal_dir, config.wal_dir)};
  std::thread([places] {
    for (;; std::this_thread::sleep_for(kInterval)) {
      for (const Place& place : places) place.Measure();
    }
  }).detach();
}

}  // namespace bulkhead::supervisor
