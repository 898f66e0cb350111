#include "tools/ctl/offline/offline_commands.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <iostream>
#include <map>
#include <memory>

#include "shared/base/status.h"
#include "shared/base/version.h"
#include "shared/data_dir/layout.h"
#include "tools/ctl/offline/restore.h"
#include "tools/ctl/offline/scratch_dir.h"
#include "tools/ctl/offline/source.h"
#include "tools/ctl/text/box_table.h"
#include "tools/ctl/text/progress.h"

namespace bulkhead::ctl {
namespace {

using Facts = std::map<std::string, int64_t>;

constexpr Duration kSilence = std::chrono::seconds(2);
constexpr const char* kDataDirHelp = "A stopped member's data directory.";
constexpr const char* kWalDirHelp = "Its log, if that is not in <data-dir>/member/wal.";
constexpr const char* kValuesHelp = "Show values, not only their sizes.";

struct Flags {
  disk::Path MemberDir() const { return disk::Path(data_dir) / data_dir::kMemberDir; }
  disk::Path WalDir() const {
    return wal_dir.empty() ? MemberDir() / data_dir::kDefaultWalDir : disk::Path(wal_dir);
  }

  std::string data_dir;
  std::string wal_dir;
  std::string file;
  std::string target_version;
  bool force = false;
  std::string prefix;
  uint64_t revision = 0;
  uint64_t start_index = 0;
  bool values = false;
  bool history = false;
};

absl::Status RunDaemon(const char* program, const char* command, const std::string& directory,
                       const offline::Arguments& arguments, Facts* facts = nullptr) {
  ProgressMeter meter(kSilence);
  offline::Listener listener = meter.Listener();
  if (facts != nullptr) {
    listener.on_fact = [facts](const std::string& name, int64_t value) { (*facts)[name] = value; };
  }
  return offline::Run(program, command, directory, arguments, listener);
}

absl::Status Verify(const Flags& flags) {
  RETURN_IF_ERROR(CheckLabels(flags.MemberDir(), flags.WalDir()));
  Facts log;
  RETURN_IF_ERROR(RunDaemon("bulkhead-wal", "verify", flags.WalDir(), {}, &log));
  std::cout << "log: sound; entries " << log["mark-index"] + 1 << " to " << log["last-index"]
            << ", commit " << log["commit"] << ", term " << log["term"] << '\n'
            << std::flush;
  Facts store;
  RETURN_IF_ERROR(RunDaemon("bulkhead-apply", "verify", flags.data_dir, {}, &store));
  std::cout << "store: sound; applied " << store["applied-index"] << ", revision "
            << store["revision"] << ", compacted " << store["compact-revision"] << ", keys "
            << store["keys"] << '\n';
  if (store["applied-index"] >= log["mark-index"]) return absl::OkStatus();
  return absl::DataLossError(
      "the store ends before the log begins, so this member needs a snapshot from a leader");
}

absl::Status HashKv(const Flags& flags, const std::string& format) {
  Facts facts;
  RETURN_IF_ERROR(RunDaemon("bulkhead-apply", "hashkv", flags.data_dir,
                            {{"revision", absl::StrCat(flags.revision)}}, &facts));
  const std::vector<std::string> row = {absl::StrCat(facts["hash"]),
                                        absl::StrCat(facts["revision"]),
                                        absl::StrCat(facts["compact-revision"])};
  if (format == "simple") {
    std::cout << absl::StrJoin(row, ", ") << '\n';
  } else if (format == "table") {
    std::cout << BoxTable({"HASH", "HASH REVISION", "COMPACT REVISION"}, {row});
  } else if (format == "json") {
    std::cout << R"({"hash":)" << row[0] << R"(,"hashRevision":)" << row[1]
              << R"(,"compactRevision":)" << row[2] << "}\n";
  } else if (format == "fields") {
    std::cout << "\"Hash\" : " << row[0] << "\n\"Hash revision\" : " << row[1]
              << "\n\"Compact revision\" : " << row[2] << '\n';
  } else {
    return absl::InvalidArgumentError(format + " not supported as output format");
  }
  return absl::OkStatus();
}

// The file is etcd's database or a snapshot, or where a member's database would be if it were etcd.
absl::Status HashFile(Flags flags, const std::string& format) {
  std::error_code ignored;
  const disk::Path file = std::filesystem::absolute(flags.file, ignored).lexically_normal();
  if (const disk::Path member = FindMemberDir(file); !disk::Exists(file) && !member.empty()) {
    flags.data_dir = member.parent_path();
    return HashKv(flags, format);
  }
  ScratchDir scratch;
  RETURN_IF_ERROR(scratch.Make());
  flags.data_dir = scratch.path();
  Config config;
  config.data_dir = flags.data_dir;
  config.wal_dir = flags.WalDir();
  config.initial_cluster[config.name] =
      config.initial_advertise_peer_urls = {"http://localhost:2380"};
  RETURN_IF_ERROR(RestoreMember(config, {.file = file, .skip_hash_check = true},
                                ProgressMeter(kSilence).Listener()));
  return HashKv(flags, format);
}

// Bulkhead's files are the same for each version of etcd that it answers as.
absl::Status Migrate(const Flags& flags) {
  RETURN_IF_ERROR(CheckLabels(flags.MemberDir(), flags.WalDir()));
  if (std::string(kEtcdVersion).starts_with(flags.target_version + ".") &&
      flags.target_version.find('.') != std::string::npos) {
    std::cerr << "storage version up-to-date\n";
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError("no etcd can open Bulkhead's files; to move to etcd " +
                                       flags.target_version +
                                       ", save a snapshot and restore it with etcd's own etcdutl");
}

absl::Status DumpLog(const Flags& flags) {
  if (flags.data_dir.empty() && flags.wal_dir.empty()) {
    return absl::InvalidArgumentError("give --data-dir or --wal-dir");
  }
  offline::Arguments arguments = {{"start-index", absl::StrCat(flags.start_index)}};
  if (flags.values) arguments.emplace("values", "");
  return RunDaemon("bulkhead-wal", "dump", flags.WalDir(), arguments);
}

absl::Status DumpStore(const Flags& flags) {
  offline::Arguments arguments;
  if (!flags.prefix.empty()) arguments.emplace("prefix", flags.prefix);
  if (flags.history) arguments.emplace("history", "");
  if (flags.values) arguments.emplace("values", "");
  return RunDaemon("bulkhead-apply", "dump", flags.data_dir, arguments);
}

}  // namespace

absl::Status DefragOffline(const std::string& data_dir) {
  return RunDaemon("bulkhead-apply", "defrag", data_dir, {});
}

void AddEtcdutlFileCommands(Command root) {
  const auto flags = std::make_shared<Flags>();
  root.Add("defrag", "Return a stopped member's free space to the file system.")
      .Required("--data-dir", flags->data_dir, kDataDirHelp)
      .Does([flags](const Globals& /*globals*/) { return DefragOffline(flags->data_dir); });
  root.Add("hashkv", "Print the hash of a file's history. It is unpacked in $TMPDIR.")
      .Required("file", flags->file, "A snapshot, or a stopped member's member/snap/db.")
      .Option("--rev", flags->revision, "The last revision to hash. 0 is the newest.")
      .Does([flags](const Globals& globals) { return HashFile(*flags, globals.write_out); });
  root.Add("migrate", "Check that a stopped member's files suit a version of etcd's API.")
      .Required("--data-dir", flags->data_dir, kDataDirHelp)
      .Required("--target-version", flags->target_version, "As major.minor.")
      .Option("--wal-dir", flags->wal_dir, kWalDirHelp)
      .Option("--force", flags->force, "Does nothing.")
      .Does([flags](const Globals& /*globals*/) { return Migrate(*flags); });
}

void AddOfflineCommands(Command root) {
  const auto flags = std::make_shared<Flags>();
  root.Add("verify", "Check every file of a stopped member.")
      .Required("--data-dir", flags->data_dir, kDataDirHelp)
      .Option("--wal-dir", flags->wal_dir, kWalDirHelp)
      .Does([flags](const Globals& /*globals*/) { return Verify(*flags); });
  root.Add("hashkv", "Print the hash of a stopped member's history, as endpoint hashkv would.")
      .Required("--data-dir", flags->data_dir, kDataDirHelp)
      .Option("--rev", flags->revision, "The last revision to hash. 0 is the newest.")
      .Does([flags](const Globals& globals) { return HashKv(*flags, globals.write_out); });
  root.Add("wal", "Read a stopped member's log.")
      .Add("dump", "Print each record of the log.")
      .Option("--data-dir", flags->data_dir, kDataDirHelp)
      .Option("--wal-dir", flags->wal_dir, kWalDirHelp)
      .Option("--start-index", flags->start_index, "Leave out the entries before this one.")
      .Option("--values", flags->values, kValuesHelp)
      .Does([flags](const Globals& /*globals*/) { return DumpLog(*flags); });
  root.Add("db", "Read a stopped member's store.")
      .Add("dump", "Print the members, alarms, leases, users, roles and keys.")
      .Required("--data-dir", flags->data_dir, kDataDirHelp)
      .Option("--prefix", flags->prefix, "Print only the keys that begin with this.")
      .Option("--history", flags->history, "Print every change that is kept, in order.")
      .Option("--values", flags->values, kValuesHelp)
      .Does([flags](const Globals& /*globals*/) { return DumpStore(*flags); });
}

}  // namespace bulkhead::ctl
