// bulkhead-bench: puts load on any etcd endpoint, checks the answers, and reports their speed.
//
// It owns only its connections. It writes keys and leases to the cluster, and its report to
// standard output. If it is killed, the keys stay, as they do anyway, and the leases expire.

#include <sys/resource.h>

#include <iostream>

#include "shared/base/status.h"
#include "tools/bench/commands.h"
#include "tools/bench/flags.h"

namespace bulkhead::bench {
namespace {

constexpr int kExitFailed = 1;
constexpr int kExitUsage = 2;

// The usual soft limit allows only about a thousand connections.
void RaiseFileLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

absl::StatusOr<Report> RunCommand(const Options& options) {
  const absl::StatusOr<Cluster> cluster = Cluster::Connect(options);
  RETURN_IF_ERROR(cluster.status());
  if (options.command == "put") return RunPut(options, *cluster);
  if (options.command == "range") return RunRange(options, *cluster);
  if (options.command.starts_with("txn")) return RunTxn(options, *cluster);
  if (options.command.starts_with("watch")) return RunWatch(options, *cluster);
  return RunLeaseKeepAlive(options, *cluster);
}

int Main(const std::vector<std::string>& arguments) {
  const absl::StatusOr<CommandLine> line = ParseCommandLine(arguments);
  if (!line.ok()) {
    std::cerr << "bulkhead-bench: " << line.status().message() << "\nSee --help.\n";
    return kExitUsage;
  }
  if (!line->help.empty()) {
    std::cout << line->help;
    return 0;
  }

  RaiseFileLimit();
  const Options& options = line->options;
  const absl::StatusOr<Report> report = RunCommand(options);
  if (!report.ok()) {
    std::cerr << "bulkhead-bench: " << report.status().message() << '\n';
    return kExitFailed;
  }
  std::cout << (options.output == "json" ? FormatJson : FormatText)(*report, options) << std::flush;
  return report->IsClean() && std::cout ? 0 : kExitFailed;
}

}  // namespace
}  // namespace bulkhead::bench

int main(int argc, char** argv) { return bulkhead::bench::Main({argv + 1, argv + argc}); }
