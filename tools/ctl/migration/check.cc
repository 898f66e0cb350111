#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <map>

#include "proto/etcd/lease.pb.h"
#include "shared/base/status.h"
#include "shared/config/config.h"
#include "shared/data_dir/layout.h"
#include "shared/etcd_files/database.h"
#include "shared/etcd_files/releases.h"
#include "shared/offline/run.h"
#include "shared/subprocess/subprocess.h"
#include "tools/ctl/migration/migration.h"
#include "tools/ctl/migration/roster.h"
#include "tools/ctl/offline/scratch_dir.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/progress.h"
#include "tools/ctl/text/user_text.h"

namespace bulkhead::ctl {
namespace {

namespace fs = std::filesystem;
namespace pb = etcdserverpb;
using disk::Path;
using Settings = std::map<std::string, std::string>;  // By the flag, with its dashes.
using Verdict = absl::StatusOr<std::string>;

// For the new log's spare segments, and the store's own working space.
constexpr uint64_t kSpareBytes = 256 << 20;
// How quickly a database is converted, if it has large values and if it has small ones.
constexpr uint64_t kBytesPerSecondMax = 400'000'000;
constexpr uint64_t kBytesPerSecondMin = 40'000'000;

template <typename... Parts>
absl::Status Fails(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

// Only the server knows its flags, variables and files. It prints its own complaints.
absl::StatusOr<Settings> ReadSettings(const std::vector<std::string>& flags) {
  std::vector<std::string> words = {subprocess::SiblingPath("bulkhead"), "--check-config"};
  words.insert(words.end(), flags.begin(), flags.end());
  Fd output;
  RETURN_IF_ERROR(OpenScratchFile(output));
  const pid_t pid = subprocess::Start(
      {words}, {.dies_with_thread = true, .files = {{STDOUT_FILENO, output.get()}}});
  if (int status = -1; pid < 0 || waitpid(pid, &status, 0) < 0 || status != 0)
    return Fails("Bulkhead would not start with these flags");
  Settings settings;
  std::ifstream lines(absl::StrCat("/proc/self/fd/", output.get()));
  for (std::string line; std::getline(lines, line);)
    settings.insert(absl::StrSplit(line, absl::MaxSplits('=', 1)));
  return settings;
}

uint64_t SizeOf(const Path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  return error ? 0 : size;
}

class Checks {
 public:
  Checks(Settings settings, const Target& target, Roster roster)
      : settings_(std::move(settings)),
        target_(target),
        roster_(std::move(roster)),
        snap_(Path(settings_["--data-dir"]) / data_dir::kMemberDir / data_dir::kEtcdSnapDir),
        wal_(settings_["--wal-dir"]) {}

  Verdict Members() {
    for (const Roster::Seat& seat : roster_.seats) {
      if (seat.program == Roster::Program::kUnknown)
        return Fails(NameOf(seat), " is not healthy: ", Printable(seat.problem));
      if (!seat.status.errors().empty())
        return Fails(NameOf(seat), " reports: ", Printable(seat.status.errors(0)));
    }
    return absl::StrCat("all ", roster_.seats.size(), " are healthy");
  }

  Verdict Versions() {
    uint32_t minor = roster_.etcd_minor;
    for (const Roster::Seat& seat : roster_.seats) {
      if (seat.program != Roster::Program::kEtcd) continue;
      if (minor == 0) minor = etcd_files::MinorOf(seat.status.version());
      const absl::Status status = etcd_files::CheckPeerRelease(seat.status.version(), minor);
      if (!status.ok()) return Fails(NameOf(seat), ": ", status.message());
    }
    if (minor == 0) return Fails("no member runs etcd");
    return absl::StrCat("the cluster is at 3.", minor, ", and its patch releases are late enough");
  }

  // Members that give a lease different least TTLs would differ. Granting one is the only way to
  // ask.
  Verdict Flags() {
    if (settings_["--feature-gates"].find("EtcdPeers=true") == std::string::npos)
      return Fails("add --feature-gates=EtcdPeers=true");
    Config config;
    int64_t milliseconds = 0;
    if (absl::SimpleAtoi(settings_["--election-timeout"], &milliseconds))
      config.election_timeout = std::chrono::milliseconds(milliseconds);
    for (const Roster::Seat& seat : roster_.seats) {
      if (seat.program == Roster::Program::kUnknown || seat.member.islearner()) continue;
      ASSIGN_OR_RETURN(client, Client::Open(target_.At(seat.member.clienturls(0))));
      ASSIGN_OR_RETURN(
          lease, client->Ask<pb::LeaseGrantResponse>(rpc::kLeaseGrant, pb::LeaseGrantRequest()));
      if (lease.ttl() != config.LeaseTtlMin().count()) {
        return Fails(NameOf(seat), " gives a lease at least ", lease.ttl(), " s, and these flags ",
                     config.LeaseTtlMin().count(),
                     " s: give every member the same --election-timeout");
      }
    }
    return "they suit the other members";
  }

  Verdict Files() {
    if (SizeOf(snap_ / "db") == 0)
      return Fails("cannot read etcd's database in ", disk::Show(snap_));
    ScratchDir scratch;
    RETURN_IF_ERROR(scratch.Make());
    offline::Listener listener = ProgressMeter(std::chrono::seconds(2)).Listener();
    bool has_v2_keys = false;
    listener.on_fact = [&](const std::string& /*name*/, int64_t value) {
      has_v2_keys = value != 0;
    };
    RETURN_IF_ERROR(offline::Run("bulkhead-apply", "inspect-etcd", scratch.path(),
                                 {{"snap-dir", snap_}, {"wal-dir", wal_}}, listener));
    if (!has_v2_keys) return "the log is sound, and there are no v2 keys";
    if (settings_["--v2-deprecation"] == "write-only-drop-data" ||
        settings_["--v2-deprecation"] == "gone")
      return "its v2 keys will be left behind";
    return Fails(
        "it has keys of the v2 API: move their users to v3, and give "
        "--v2-deprecation=write-only-drop-data");
  }

  Verdict Space() {
    const uint64_t database = SizeOf(snap_ / "db");
    uint64_t log = 0;
    for (const Path& file : disk::List(wal_)) log += file.extension() == ".wal" ? SizeOf(file) : 0;
    for (const auto& [dir, needed] :
         {std::pair(snap_, database + log + kSpareBytes), std::pair(wal_, log + kSpareBytes)}) {
      std::error_code error;
      const uint64_t free = fs::space(dir, error).available;
      if (error) return Fails("cannot read ", disk::Show(dir), ": ", error.message());
      if (free < needed)
        return Fails(disk::Show(dir), " has ", HumanBytes(free), " free, and may need ",
                     HumanBytes(needed));
    }
    return absl::StrCat("there is enough; converting ", HumanBytes(database), " should take ",
                        database / kBytesPerSecondMax, " to ", database / kBytesPerSecondMin + 2,
                        " s");
  }

 private:
  static std::string NameOf(const Roster::Seat& seat) { return Printable(seat.member.name()); }

  Settings settings_;
  const Target& target_;
  const Roster roster_;
  const Path snap_;
  const Path wal_;
};

absl::Status Check(const Invocation& call) {
  ASSIGN_OR_RETURN(settings, ReadSettings(call.words));
  ASSIGN_OR_RETURN(target, Target::Resolve(call.connection));
  ASSIGN_OR_RETURN(roster, Roster::Take(target));
  Checks checks(std::move(settings), target, std::move(roster));
  bool has_passed = true;
  for (const auto& [name, check] : {std::pair("members", &Checks::Members),
                                    {"versions", &Checks::Versions},
                                    {"flags", &Checks::Flags},
                                    {"files", &Checks::Files},
                                    {"space", &Checks::Space}}) {
    const Verdict verdict = (checks.*check)();
    has_passed &= verdict.ok();
    std::cout << Wrap(absl::StrFormat("%-6s %-9s", verdict.ok() ? "ok" : "FAILS", name),
                      verdict.value_or(std::string(verdict.status().message())));
  }
  return has_passed ? absl::OkStatus() : Fails("do not swap this member yet");
}

}  // namespace

void AddMigrationCheck(Command migration) {
  migration
      .Add("check", "On a running etcd member's host, see whether Bulkhead can take its place.")
      .Takes("-- MEMBER_FLAG...", 0, Command::kAny)
      .Details("It changes no file. It grants one brief lease through each member.")
      .Does(Check);
}

}  // namespace bulkhead::ctl
