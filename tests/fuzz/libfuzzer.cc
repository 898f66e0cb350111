// Makes a libFuzzer program of the one target that it is linked with, and adds these flags:
//
//   --seeds=DIRECTORY  First writes the target's seeds there.
//   --cpu_seconds=N    Once the process has used this much CPU time, writes the figure to the file
//                      of libFuzzer's -stop_file, which ends the run.
//
// It also aborts on an input that hangs. Unlike libFuzzer's -timeout, this ignores a pause.

#include <absl/strings/numbers.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <span>
#include <thread>
#include <utility>

#include "shared/base/check.h"
#include "shared/base/log.h"
#include "tests/fuzz/fuzz.h"

namespace bulkhead::fuzz {
namespace {

constexpr int kHangSeconds = 60;

// Counts the beginnings and ends of inputs, so it is odd during one.
std::atomic<uint64_t> progress = 0;

// Empty if the flag is absent.
std::string FlagValue(std::span<char*> arguments, std::string_view prefix) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(prefix)) return std::string(argument.substr(prefix.size()));
  }
  return {};
}

void WriteSeeds(const std::string& directory) {
  int count = 0;
  for (const std::string& seed : Targets()[0]->seeds()) {
    CHECK(std::ofstream(directory + "/seed-" + std::to_string(++count), std::ios::binary) << seed);
  }
}

// Counts its own sleeps and reads no wall clock, so that a pause of any length counts as one
// second. CPU time would miss an input that blocks.
void KeepTime(pthread_t fuzzer, int64_t cpu_seconds, const std::string& stop_file) {
  uint64_t seen = 0;
  for (int stuck_seconds = 0; stuck_seconds < kHangSeconds;) {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    const uint64_t before = std::exchange(seen, progress.load());
    stuck_seconds = seen == before && seen % 2 == 1 ? stuck_seconds + 1 : 0;
    if (const int64_t used = std::clock() / CLOCKS_PER_SEC;
        cpu_seconds > 0 && used >= cpu_seconds) {
      CHECK(std::ofstream(stop_file) << used << '\n');
      cpu_seconds = 0;
    }
  }
  (void)std::fprintf(stderr, "ERROR: an input has hung for %d seconds\n", kHangSeconds);
  // On that thread, so that libFuzzer shows its stack when it saves the input.
  pthread_kill(fuzzer, SIGABRT);
}

void Initialize(std::span<char*> arguments) {
  CHECK(Targets().size() == 1);
  log::SetSink(log::Level::kFatal, [](const log::Record&) {});
  if (const std::string seeds = FlagValue(arguments, "--seeds="); !seeds.empty()) WriteSeeds(seeds);
  const std::string limit = FlagValue(arguments, "--cpu_seconds=");
  const std::string stop_file = FlagValue(arguments, "-stop_file=");
  int64_t cpu_seconds = 0;
  CHECK(limit.empty() || (absl::SimpleAtoi(limit, &cpu_seconds) && !stop_file.empty()));
  std::thread(KeepTime, pthread_self(), cpu_seconds, stop_file).detach();
}

}  // namespace
}  // namespace bulkhead::fuzz

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  bulkhead::fuzz::Initialize(std::span(*argv, *argc));
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  ++bulkhead::fuzz::progress;
  bulkhead::fuzz::Targets()[0]->run({reinterpret_cast<const char*>(bytes), size});
  ++bulkhead::fuzz::progress;
  return 0;
}
