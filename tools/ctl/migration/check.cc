#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <map>

#include "shared/base/status.h"
#include "shared/offline/run.h"
#include "shared/subprocess/subprocess.h"
#include "tools/ctl/migration/migration.h"
#include "tools/ctl/migration/newcomer.h"
#include "tools/ctl/migration/roster.h"
#include "tools/ctl/offline/scratch_dir.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/progress.h"
#include "tools/ctl/text/user_text.h"

namespace bulkhead::ctl {
namespace {

using Settings = std::map<std::string, std::string>;  // By the flag, with its dashes.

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

Verdict CheckMembers(const Roster& roster, const Newcomer& newcomer) {
  for (const Roster::Seat& seat : roster.seats) {
    const std::string name = Printable(seat.member.name());
    if (seat.program == Roster::Program::kUnknown)
      return Fails(name, " is not healthy: ", Printable(seat.problem));
    if (!seat.status.errors().empty())
      return Fails(name, " reports: ", Printable(seat.status.errors(0)));
  }
  for (const Newcomer::Peer& peer : newcomer.peers()) {
    if (peer.runs == Newcomer::Runs::kUnknown)
      return Fails("these flags cannot reach ", NameOf(peer.member), " at ", peer.problem);
  }
  if (roster.Count(Roster::Program::kEtcd) == 0) return Fails("no member runs etcd");
  return absl::StrCat("all ", roster.seats.size(), " are healthy");
}

Verdict CheckFiles(const disk::Path& snap_dir, const Newcomer::Settings& settings) {
  if (access((snap_dir / "db").c_str(), R_OK) != 0)
    return Fails("cannot read etcd's database in ", disk::Show(snap_dir));
  ScratchDir scratch;
  RETURN_IF_ERROR(scratch.Make());
  ProgressMeter meter(std::chrono::seconds(2));
  offline::Listener listener = meter.Listener();
  bool has_v2_keys = false;
  listener.on_fact = [&](const std::string& /*name*/, int64_t value) { has_v2_keys = value != 0; };
  RETURN_IF_ERROR(offline::Run("bulkhead-apply", "inspect-etcd", scratch.path(),
                               {{"snap-dir", snap_dir}, {"wal-dir", settings("wal-dir")}},
                               listener));
  if (!has_v2_keys) return "the log is sound, and there are no v2 keys";
  if (const std::string stage = settings("v2-deprecation");
      stage == "write-only-drop-data" || stage == "gone")
    return "its v2 keys will be left behind";
  return Fails(
      "it has keys of the v2 API: move their users to v3, and give "
      "--v2-deprecation=write-only-drop-data");
}

std::vector<etcd_files::Member> MembersOf(const Roster& roster) {
  std::vector<etcd_files::Member> members;
  for (const Roster::Seat& seat : roster.seats) {
    const etcdserverpb::Member& member = seat.member;
    members.push_back({.id = member.id(),
                       .peer_urls = {member.peerurls().begin(), member.peerurls().end()},
                       .is_learner = member.islearner(),
                       .name = member.name(),
                       .client_urls = {member.clienturls().begin(), member.clienturls().end()}});
  }
  return members;
}

absl::Status Check(const Invocation& call) {
  ASSIGN_OR_RETURN(by_flag, ReadSettings(call.words));
  const Newcomer::Settings settings = [values = by_flag](const std::string& name) {
    const auto found = values.find("--" + name);
    return found == values.end() ? "" : found->second;
  };
  ASSIGN_OR_RETURN(target, Target::Resolve(call.connection));
  ASSIGN_OR_RETURN(roster, Roster::Take(target));
  const Newcomer newcomer(settings, MembersOf(roster), roster.etcd_minor,
                          target.flags.CommandTimeout());
  bool has_passed = true;
  for (const auto& [name, verdict] : {std::pair("members", CheckMembers(roster, newcomer)),
                                      {"versions", newcomer.CheckVersions()},
                                      {"flags", newcomer.CheckFlags(target)},
                                      {"files", CheckFiles(newcomer.snap_dir(), settings)},
                                      {"space", newcomer.CheckSpace()}}) {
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
      .Details("It changes no file. It grants and revokes a lease through each etcd member.")
      .Does(Check);
}

}  // namespace bulkhead::ctl
