// simulate FIRST [LAST]: runs those seeds of the fault simulation.
//
// It prints each seed that fails, how often each fault and rare path occurred, and a hash of every
// message of every run. With BULKHEAD_SEED set, the members' logs are shown.

#include <absl/strings/numbers.h>
#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "tests/sim/fault_run.h"

namespace {

std::string last_words;

// A broken CHECK ends the process, and the seed must not be lost with it.
void OnCrash(int signal) {
  (void)!write(STDERR_FILENO, last_words.data(), last_words.size());
  _exit(128 + signal);
}

}  // namespace

int main(int argc, char** argv) {
  uint64_t first = 0;
  uint64_t last = 0;
  if (argc < 2 || argc > 3 || !absl::SimpleAtoi(argv[1], &first) ||
      !absl::SimpleAtoi(argv[argc - 1], &last) || first > last || last == UINT64_MAX) {
    std::cerr << "usage: simulate FIRST_SEED [LAST_SEED]\n";
    return 2;
  }
  // Each run frees all that it allocated, and the next would fault it all in again.
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  for (const int signal : {SIGABRT, SIGSEGV}) (void)std::signal(signal, OnCrash);

  bulkhead::sim::Tally tally;
  uint64_t trace = 0;
  uint64_t failures = 0;
  for (uint64_t seed = first; seed <= last; ++seed) {
    last_words = "seed " + std::to_string(seed) + " crashed\n";
    const bulkhead::sim::RunReport report = bulkhead::sim::RunWithFaults(seed);
    for (const auto& [what, count] : report.tally) tally[what] += count;
    trace = trace * 31 + report.trace;
    if (report.violation.empty()) continue;
    ++failures;
    std::cout << "seed " << seed << " broke the promise: " << report.violation << '\n'
              << std::flush;
  }
  for (const auto& [what, count] : tally) std::cout << count << '\t' << what << '\n';
  std::cout << "seeds " << first << " to " << last << ": " << failures << " failed, trace " << trace
            << '\n';
  return failures == 0 ? 0 : 1;
}
