#include "tools/bench/flags.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <CLI/CLI.hpp>
#include <cmath>

#include "shared/base/flag_text.h"
#include "shared/base/status.h"
#include "shared/base/version.h"
#include "tools/bench/data.h"

namespace bulkhead::bench {
namespace {

// Generous limits, which turn a slip of the keyboard into an error instead of exhausted memory.
constexpr int64_t kClientsMax = 1'000'000;
constexpr int64_t kThreadsMax = 256;
constexpr int64_t kCountMax = 1'000'000'000'000;
constexpr int64_t kBytesMax = 1 << 30;
constexpr int64_t kWatchesMax = 100'000'000;
constexpr Duration kDurationMax = std::chrono::hours(24 * 365);

template <typename T>
void AddNumber(CLI::App& app, const std::string& name, T& number, int64_t lowest, int64_t highest,
               const std::string& help) {
  const auto parse = [=, &number](const std::string& text) {
    int64_t value = 0;
    if (!absl::SimpleAtoi(text, &value) || value < lowest || value > highest) {
      throw CLI::ValidationError(
          name, absl::StrCat("'", text, "' is not a whole number from ", lowest, " to ", highest));
    }
    number = static_cast<T>(value);
  };
  app.add_option_function<std::string>(name, parse, help)
      ->type_name("N")
      ->default_str(std::to_string(number));
}

void AddDuration(CLI::App& app, const std::string& name, Duration& duration,
                 const std::string& help) {
  const auto parse = [=, &duration](const std::string& text) {
    const std::optional<Duration> value = ParseDurationUpTo(text, kDurationMax);
    if (!value) {
      throw CLI::ValidationError(name, "'" + text + "' is not a duration such as 500ms or 2m");
    }
    duration = *value;
  };
  app.add_option_function<std::string>(name, parse, help)
      ->type_name("TIME")
      ->default_str(FormatDuration(duration));
}

void AddCommonFlags(CLI::App& app, Options& options) {
  app.option_defaults()->group("Flags of every command");
  app.add_option("--endpoints", options.endpoints, "Members to connect to, separated by commas")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->default_str(options.endpoints[0]);
  AddNumber(app, "--conns", options.conns, 1, kClientsMax, "Connections, spread over the members");
  AddNumber(app, "--clients", options.clients, 1, kClientsMax,
            "Clients, spread over the connections; each has one request in flight");
  AddNumber(app, "--threads", options.threads, 1, kThreadsMax,
            "Threads that share the connections");
  app.add_flag("--target-leader", options.target_leader, "Connect to the leader only");
  AddDuration(app, "--dial-timeout", options.dial_timeout, "Time allowed to connect (0: no limit)");
  AddDuration(app, "--request-timeout", options.request_timeout,
              "End the run if an answer takes this long (0: no limit)");
  app.add_option("--cacert", options.cacert, "File of the authorities to trust for TLS");
  app.add_option("--cert", options.cert, "File of the client's TLS certificate");
  app.add_option("--key", options.private_key, "File of that certificate's key");
  app.add_option("--user", options.user, "NAME:PASSWORD, or NAME to be asked for the password");
  app.add_option("--output", options.output, "Form of the report")
      ->check(CLI::IsMember({"text", "json"}));
  app.add_flag("--precise", options.precise, "Print times to the nanosecond");
  app.add_flag("--sample", options.sample, "Also report each second by itself");
}

void AddPace(CLI::App& app, Options& options, const std::string& prefix, const std::string& what) {
  AddNumber(app, prefix + "total", options.total, 1, kCountMax, "Number of " + what);
  AddNumber(app, prefix + "rate", options.rate, 0, kCountMax,
            "Most " + what + " a second (0: no limit)");
}

void AddSizes(CLI::App& app, Options& options, int64_t val_size_min) {
  AddNumber(app, "--key-size", options.key_size, 1, kBytesMax, "Bytes in a key");
  AddNumber(app, "--val-size", options.val_size, val_size_min, kBytesMax, "Bytes in a value");
}

void AddKeySpace(CLI::App& app, Options& options) {
  AddNumber(app, "--key-space-size", options.key_space_size, 1, kCountMax,
            "Number of different keys");
}

void AddKeyOrder(CLI::App& app, Options& options) {
  app.add_flag("--sequential-keys", options.sequential_keys, "Take keys in order, not at random");
}

void AddReadFlags(CLI::App& app, Options& options) {
  app.add_option("--consistency", options.consistency, "l for linearizable, s for serializable")
      ->check(CLI::IsMember({"l", "s"}));
  AddNumber(app, "--limit", options.limit, 0, kCountMax, "Most keys in an answer (0: no limit)");
}

void DefinePut(CLI::App& app, Options& options) {
  AddPace(app, options, "--", "puts");
  AddSizes(app, options, 0);
  AddKeySpace(app, options);
  AddKeyOrder(app, options);
  AddDuration(app, "--compact-interval", options.compact_interval,
              "Compact this often meanwhile (0: never)");
  AddNumber(app, "--compact-index-delta", options.compact_index_delta, 0, kCountMax,
            "Revisions that each compaction keeps");
  app.add_flag("--check-hashkv", options.check_hashkv, "Compare the members' hashes afterwards");
}

void DefineRange(CLI::App& app, Options& options) {
  app.add_option("first-key", options.key, "The key, or the first of a range")->required();
  CLI::Option* end = app.add_option("range-end", options.range_end, "The key after the range");
  app.add_flag("--prefix", options.prefix, "Read all that begin with the key")->excludes(end);
  AddPace(app, options, "--", "reads");
  AddReadFlags(app, options);
  app.add_flag("--count-only", options.count_only, "Ask only for the number of keys");
  app.add_flag("--keys-only", options.keys_only, "Ask for no values");
}

void DefineTxnPut(CLI::App& app, Options& options) {
  AddPace(app, options, "--", "transactions");
  AddSizes(app, options, 0);
  AddKeySpace(app, options);
  AddNumber(app, "--txn-ops", options.txn_ops, 1, kClientsMax, "Puts in a transaction");
  options.sequential_keys = true;
}

void DefineTxnMixed(CLI::App& app, Options& options) {
  options.limit = 1000;
  options.sequential_keys = true;
  app.add_option("first-key", options.key, "Where reads begin (default: the first key)");
  app.add_option("range-end,--end-key", options.range_end, "Where they end (default: nowhere)");
  AddPace(app, options, "--", "transactions");
  AddSizes(app, options, 0);
  AddKeySpace(app, options);
  AddReadFlags(app, options);
  app.add_option("--rw-ratio", options.rw_ratio, "Reads for each write");
}

void AddWatchFlags(CLI::App& app, Options& options) {
  options.total = 1000;
  options.key_size = 32;
  AddNumber(app, "--streams", options.streams, 1, kClientsMax, "Watch streams");
  AddNumber(app, "--watch-per-stream,--watchers-per-stream", options.watches_per_stream, 1,
            kClientsMax, "Watches on each stream");
  AddPace(app, options, "--put-", "puts");
  AddSizes(app, options, kStampBytes);
  app.add_flag("--prevkv", options.prev_kv, "Ask for each event's previous value too");
  app.add_flag("--prefix", options.prefix, "Watch each key as a prefix, and put new keys under it");
  app.add_option("--hold-file", options.hold_file,
                 "Make this file once the watches exist, and put nothing until it is removed");
}

void DefineWatch(CLI::App& app, Options& options) {
  AddWatchFlags(app, options);
  AddNumber(app, "--watched-key-total", options.watched_key_total, 1, kClientsMax,
            "Keys to draw from the key space; watches and puts take them in turn");
  AddKeySpace(app, options);
  AddKeyOrder(app, options);
}

void DefineWatchLatency(CLI::App& app, Options& options) {
  options.watches_per_stream = 10;
  options.rate = 100;
  options.val_size = 32;
  AddWatchFlags(app, options);
}

void DefineLeaseKeepAlive(CLI::App& app, Options& options) {
  AddPace(app, options, "--", "renewals");
}

struct Command {
  const char* name;
  const char* summary;
  void (*define)(CLI::App&, Options&);
};

constexpr Command kCommands[] = {
    {"put", "Write keys", DefinePut},
    {"range", "Read a key, or a range of keys", DefineRange},
    {"txn-put", "Write keys in transactions", DefineTxnPut},
    {"txn-mixed", "Mix transactions that read with ones that write", DefineTxnMixed},
    {"watch", "Create many watches, then deliver events to them at full speed", DefineWatch},
    {"watch-latency", "Time events from put to watcher, at a gentle rate", DefineWatchLatency},
    {"lease-keepalive", "Renew one lease for each client", DefineLeaseKeepAlive},
};

absl::Status CheckCombination(const Options& options) {
  if (options.key_space_size > KeysOfSize(options.key_size)) {
    return absl::InvalidArgumentError(absl::StrCat("--key-size ", options.key_size, " gives only ",
                                                   KeysOfSize(options.key_size),
                                                   " keys, fewer than --key-space-size"));
  }
  if (options.txn_ops > options.key_space_size) {
    return absl::InvalidArgumentError(
        "--key-space-size must be at least --txn-ops: a transaction cannot put a key twice");
  }
  if (uint64_t{options.streams} * options.watches_per_stream > kWatchesMax) {
    return absl::InvalidArgumentError(
        absl::StrCat("--streams times --watch-per-stream must be at most ", kWatchesMax));
  }
  if (!std::isfinite(options.rw_ratio) || options.rw_ratio < 0) {
    return absl::InvalidArgumentError("--rw-ratio must be zero or more");
  }
  if (options.cert.empty() != options.private_key.empty()) {
    return absl::InvalidArgumentError("--cert and --key go together");
  }
  if (options.command == "range" && options.key.empty() && !options.prefix) {
    return absl::InvalidArgumentError("the key is empty; add --prefix to read every key");
  }
  return absl::OkStatus();
}

// Commands share the fields of Options but not their defaults, so only the one that is named gets
// its flags, and the common ones with them.
const Command* FindCommand(const std::vector<std::string>& arguments) {
  for (const std::string& argument : arguments) {
    for (const Command& command : kCommands) {
      if (argument == command.name) return &command;
    }
  }
  return nullptr;
}

std::string Overview() {
  std::string text =
      "Puts load on Bulkhead or etcd, checks the answers, and reports their speed.\n"
      "It writes keys: do not aim it at data that you need.\n\n"
      "Usage: bulkhead-bench COMMAND [FLAGS]\n\nCommands:\n";
  for (const Command& command : kCommands) {
    std::string name = command.name;
    name.resize(18, ' ');
    absl::StrAppend(&text, "  ", name, command.summary, "\n");
  }
  return text + "\n`bulkhead-bench COMMAND --help` lists a command's flags.\n";
}

}  // namespace

absl::StatusOr<CommandLine> ParseCommandLine(const std::vector<std::string>& arguments) {
  CommandLine line;
  const Command* command = FindCommand(arguments);
  if (command == nullptr) {
    const std::string first = arguments.empty() ? "" : arguments[0];
    if (first == "--help" || first == "-h" || first == "help")
      return CommandLine{.help = Overview()};
    if (first == "--version") {
      return CommandLine{.help = absl::StrCat("bulkhead-bench ", kVersion, "\n")};
    }
    const bool is_flag = first.empty() || first.starts_with('-');
    return absl::InvalidArgumentError(is_flag ? "no command given"
                                              : "there is no command '" + first + "'");
  }
  line.options.command = command->name;

  CLI::App app(command->summary, absl::StrCat("bulkhead-bench ", command->name));
  app.option_defaults()->always_capture_default()->take_last();
  command->define(app, line.options);
  AddCommonFlags(app, line.options);

  std::vector<std::string> rest = arguments;
  rest.erase(std::find(rest.begin(), rest.end(), command->name));
  std::reverse(rest.begin(), rest.end());  // CLI11 takes them from the back.
  try {
    app.parse(rest);
  } catch (const CLI::CallForHelp&) {
    return CommandLine{.help = app.help()};
  } catch (const CLI::ParseError& error) {
    return absl::InvalidArgumentError(error.what());
  }
  RETURN_IF_ERROR(CheckCombination(line.options));
  return line;
}

}  // namespace bulkhead::bench
