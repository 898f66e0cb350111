// The loads, limits and verdicts are etcdctl's, so that results can be compared.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <map>
#include <memory>
#include <mutex>

#include "proto/etcd/maintenance.pb.h"
#include "shared/base/random.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/client/parallel.h"
#include "tools/ctl/client/scrape.h"
#include "tools/ctl/commands/commands.h"
#include "tools/ctl/commands/requests.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;

struct Load {
  const char* name;
  const char* long_name;
  size_t clients;
  int64_t writes_per_second;  // For perf.
  int64_t keys;               // For datascale.
};

constexpr std::array<Load, 4> kLoads = {{{"s", "small", 50, 150, 10'000},
                                         {"m", "medium", 200, 1'000, 100'000},
                                         {"l", "large", 500, 8'000, 1'000'000},
                                         {"xl", "xLarge", 1'000, 15'000, 3'000'000}}};
constexpr double kThroughputShareMin = 0.9;
constexpr double kSlowestSecondsMax = 0.5;
constexpr double kDeviationSecondsMax = 0.1;
constexpr Duration kRequestTimeout = std::chrono::seconds(30);

struct Flags {
  std::string prefix;
  std::string load = "s";
  bool compact = false;
  bool defragment = false;
  Duration duration = std::chrono::seconds(60);
};

struct Plan {
  int64_t writes;
  size_t key_bytes;
  size_t value_bytes;
  Duration interval{};  // Between the starts of writes.
  Duration time_max = std::chrono::hours(24 * 365);
};

struct LoadResult {
  double Deviation() const {
    return writes == 0 ? 0 : std::sqrt(std::max(0.0, squares / writes - std::pow(sum / writes, 2)));
  }

  // Returns whether there were none.
  bool PrintErrors() const {
    if (!errors.empty()) std::cout << "FAIL: too many errors\n";
    for (const auto& [error, count] : errors)
      std::cout << "FAIL: ERROR(" << error << ") -> " << count << '\n';
    return errors.empty();
  }

  double writes = 0;
  double sum = 0;
  double squares = 0;
  double slowest = 0;
  double seconds = 0;
  std::map<std::string, int64_t> errors;
};

double SecondsSince(TimePoint start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

class Check {
 public:
  explicit Check(const Flags& flags) : flags_(flags) {}

  const Load& load() const { return *load_; }
  const Target& target() const { return clients_.front()->target(); }

  // Connects, and makes sure that the keys to be deleted afterwards will all be ours.
  absl::Status Prepare(const Globals& globals) {
    for (const Load& each : kLoads) {
      if (flags_.load == each.name || flags_.load == each.long_name) load_ = &each;
    }
    if (load_ == nullptr) return Exit(kExitBadValue, "--load must be s, m, l or xl");
    if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
      files.rlim_cur = files.rlim_max;
      setrlimit(RLIMIT_NOFILE, &files);
    }
    ASSIGN_OR_RETURN(spread, Target::Resolve(globals.connection));
    std::vector<std::string>& endpoints = spread.flags.endpoints;
    while (clients_.size() < load_->clients) {
      ASSIGN_OR_RETURN(client, Client::Open(spread));
      if (clients_.empty()) RETURN_IF_ERROR(RequireNoKeys(*client));
      RETURN_IF_ERROR(client->Connect());
      clients_.push_back(std::move(client));
      std::rotate(endpoints.begin(), endpoints.begin() + 1, endpoints.end());
    }
    CatchStopSignals();
    return absl::OkStatus();
  }

  LoadResult Write(const Plan& plan) {
    LoadResult result;
    std::mutex mutex;
    int64_t begun = 0;
    int64_t percent_shown = -1;
    const bool shows_progress = isatty(STDERR_FILENO) == 1;
    const TimePoint start = Clock::now();
    TimePoint next = start;
    InParallel(clients_.size(), [&](size_t i) {
      pb::PutRequest put;
      put.set_value(std::string(plan.value_bytes, '\0'));
      std::string cause;
      std::unique_lock lock(mutex);
      while (begun < plan.writes && next < start + plan.time_max) {
        // Time lost to a stall is not made up in a burst.
        const TimePoint turn = std::max(next, Clock::now());
        next = turn + plan.interval;
        const int64_t percent = ++begun * 100 / plan.writes;
        if (shows_progress && std::exchange(percent_shown, percent) != percent)
          std::cerr << '\r' << percent << '%';
        lock.unlock();
        if (!SleepUntil(turn, StopRequested)) return;
        std::string suffix = absl::StrCat(absl::Hex(RandomId(), absl::kZeroPad16));
        suffix.resize(plan.key_bytes);
        put.set_key(flags_.prefix + suffix);
        const TimePoint sent = Clock::now();
        const auto response = clients_[i]->Ask<pb::PutResponse>(
            rpc::kPut, put, {.timeout = kRequestTimeout, .cause = &cause});
        const double seconds = SecondsSince(sent);
        lock.lock();
        if (!response.ok()) {
          ++result.errors[std::string(response.status().message())];
          continue;
        }
        ++result.writes;
        result.sum += seconds;
        result.squares += seconds * seconds;
        result.slowest = std::max(result.slowest, seconds);
      }
    });
    result.seconds = SecondsSince(start);
    if (shows_progress) std::cerr << '\n';
    return result;
  }

  absl::Status CleanUp() {
    Client& client = *clients_.front();
    const CallOptions options{.timeout = kRequestTimeout};
    pb::DeleteRangeRequest all;
    SetPrefix(flags_.prefix, all);
    ASSIGN_OR_RETURN(deleted, client.Ask<pb::DeleteRangeResponse>(rpc::kDeleteRange, all, options));
    if (StopRequested()) return Exit(kExitError, "interrupted; the check's keys have been deleted");
    if (flags_.compact) {
      pb::CompactionRequest request;
      request.set_revision(deleted.header().revision());
      request.set_physical(true);
      std::cout << "Compacting with revision " << request.revision() << '\n';
      RETURN_IF_ERROR(client.Ask<pb::CompactionResponse>(rpc::kCompact, request, options).status());
      std::cout << "Compacted with revision " << request.revision() << '\n';
    }
    if (!flags_.defragment) return absl::OkStatus();
    for (const std::string& endpoint : target().flags.endpoints) {
      std::cout << "Defragmenting " << GoQuote(endpoint) << '\n';
      RETURN_IF_ERROR(AskOnce<pb::DefragmentResponse>(target().At(endpoint), rpc::kDefragment,
                                                      pb::DefragmentRequest(), options)
                          .status());
      std::cout << "Defragmented " << GoQuote(endpoint) << '\n';
    }
    return absl::OkStatus();
  }

 private:
  absl::Status RequireNoKeys(Client& client) const {
    pb::RangeRequest range;
    SetPrefix(flags_.prefix, range);
    range.set_limit(1);
    ASSIGN_OR_RETURN(found, client.Ask<pb::RangeResponse>(rpc::kRange, range));
    if (found.kvs().empty()) return absl::OkStatus();
    return Exit(kExitInvalidInput,
                absl::StrCat("prefix ", GoQuote(flags_.prefix),
                             " has keys. Delete them, or choose another --prefix"));
  }

  const Flags& flags_;
  const Load* load_ = nullptr;
  std::vector<std::unique_ptr<Client>> clients_;
};

bool Verdict(bool passes, const char* pass, const char* fail, const std::string& figure) {
  std::cout << (passes ? pass : fail) << figure << '\n';
  return passes;
}

absl::Status CheckPerformance(const Globals& globals, const Flags& flags) {
  if (flags.duration < std::chrono::seconds(1))
    return Exit(kExitBadValue, "--duration must be 1s or more");
  Check check(flags);
  RETURN_IF_ERROR(check.Prepare(globals));
  const int64_t rate = check.load().writes_per_second;
  const Duration interval = Duration(std::chrono::seconds(1)) / rate;
  const LoadResult result =
      check.Write({flags.duration / interval, 256, 1024, interval, flags.duration});
  RETURN_IF_ERROR(check.CleanUp());
  const double reached = result.writes / result.seconds;
  bool passes = result.PrintErrors();
  passes &=
      Verdict(reached > kThroughputShareMin * static_cast<double>(rate), "PASS: Throughput is ",
              "FAIL: Throughput too low: ", absl::StrFormat("%.0f writes/s", reached));
  passes &= Verdict(result.slowest <= kSlowestSecondsMax, "PASS: Slowest request took ",
                    "Slowest request took too long: ", absl::StrFormat("%fs", result.slowest));
  passes &= Verdict(result.Deviation() <= kDeviationSecondsMax, "PASS: Stddev is ",
                    "Stddev too high: ", absl::StrFormat("%fs", result.Deviation()));
  return Verdict(passes, "PASS", "FAIL", "") ? absl::OkStatus() : Exit(kExitError);
}

absl::StatusOr<double> ResidentBytes(const Target& target, const char* when) {
  const Scrape scrape = Scrape::Fetch(target, target.flags.endpoints.front());
  const std::vector<Sample>& samples = scrape.Samples("process_resident_memory_bytes");
  if (!samples.empty()) return samples.front().value;
  std::cout << "FAIL: Could not read process_resident_memory_bytes " << when
            << " the put operations.\n";
  return Exit(kExitError, std::string(scrape.status.message()));
}

absl::Status CheckDataScale(const Globals& globals, const Flags& flags) {
  Check check(flags);
  RETURN_IF_ERROR(check.Prepare(globals));
  ASSIGN_OR_RETURN(before, ResidentBytes(check.target(), "before"));
  std::cout << "Start data scale check for work load [" << check.load().keys
            << " key-value pairs, 1024 bytes per key-value, " << check.load().clients
            << " concurrent clients].\n"
            << std::flush;
  const LoadResult result = check.Write({check.load().keys, 512, 512});
  const absl::StatusOr<double> after = ResidentBytes(check.target(), "after");
  RETURN_IF_ERROR(check.CleanUp());
  RETURN_IF_ERROR(after.status());
  if (!result.PrintErrors()) return Exit(kExitError);
  std::cout << absl::StrFormat("PASS: Approximate system memory used : %.2f MB.\n",
                               (*after - before) / (1 << 20));
  return absl::OkStatus();
}

std::shared_ptr<Flags> AddFlags(Command& command, const char* prefix, const char* load_help) {
  auto flags = std::make_shared<Flags>();
  flags->prefix = prefix;
  command.IgnoresWords()
      .Option("--load", flags->load, load_help)
      .Choices({"s", "m", "l", "xl"})
      .Option("--prefix", flags->prefix,
              "Where to write. It must be empty, and is emptied afterwards.")
      .Option("--auto-compact", flags->compact, "Then compact all of the cluster's history.")
      .Option("--auto-defrag", flags->defragment, "Then defragment each endpoint.");
  return flags;
}

}  // namespace

void AddCheckCommands(Command root) {
  Command check = root.Add("check", "Put a cluster under load, and judge it.");
  Command perf = check.Add("perf", "Write at a fixed rate, and judge the throughput and latency.");
  const auto timed = AddFlags(perf, "/etcdctl-check-perf/",
                              "s, m, l or xl: 150, 1000, 8000 or 15000 writes a second.");
  perf.Option("--duration", timed->duration, "How long to write for.")
      .Does([timed](const Globals& globals) { return CheckPerformance(globals, *timed); });
  Command scale =
      check.Add("datascale", "Write many keys, and print how the first endpoint's memory grew.");
  const auto sized = AddFlags(scale, "/etcdctl-check-datascale/",
                              "s, m, l or xl: 10000, 100000, 1000000 or 3000000 keys.");
  scale.Does([sized](const Globals& globals) { return CheckDataScale(globals, *sized); });
}

}  // namespace bulkhead::ctl
