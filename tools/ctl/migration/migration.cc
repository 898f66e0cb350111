#include "tools/ctl/migration/migration.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "proto/bulkhead/operations.pb.h"
#include "tools/ctl/cli/output.h"
#include "tools/ctl/migration/roster.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/user_text.h"

namespace bulkhead::ctl {
namespace {

using Program = Roster::Program;

bool Leads(const Roster::Seat& seat) { return seat.status.leader() == seat.member.id(); }

std::string RunsText(const Roster::Seat& seat) {
  if (seat.program == Program::kUnknown) return "unknown";
  return seat.program == Program::kEtcd ? "etcd " + Printable(seat.status.version()) : "Bulkhead";
}

std::string NextStep(const Roster& roster) {
  const Roster::Seat* next = nullptr;
  for (const Roster::Seat& seat : roster.seats) {
    if (seat.program == Program::kUnknown)
      return absl::StrCat("change no other member until ", IdText(seat.member.id()),
                          " is healthy: ", Printable(seat.problem));
    // The leader goes last, which saves an election.
    if (seat.program == Program::kEtcd && (next == nullptr || Leads(*next))) next = &seat;
  }
  if (next != nullptr) {
    return absl::StrCat("run `migration check` for ", Printable(next->member.name()),
                        ", stop its etcd, and start Bulkhead with the same flags");
  }
  return roster.etcd_minor != 0
             ? "run `migration finish`, once you are sure that no member will go back to etcd"
             : "none; no migration is under way";
}

absl::Status Status(const Invocation& call) {
  ASSIGN_OR_RETURN(target, Target::Resolve(call.connection));
  ASSIGN_OR_RETURN(roster, Roster::Take(target));
  const auto simple = [&roster = roster] {
    constexpr const char* kColumns = "%-16s  %-14s  %-8s  %s\n";
    std::cout << absl::StrFormat(kColumns, "ID", "RUNS", "ROLE", "NAME");
    for (const Roster::Seat& seat : roster.seats) {
      std::cout << absl::StrFormat(kColumns, IdText(seat.member.id()), RunsText(seat),
                                   Leads(seat)               ? "leader"
                                   : seat.member.islearner() ? "learner"
                                                             : "voter",
                                   Printable(seat.member.name()));
    }
    std::cout << Wrap("next step: ", NextStep(roster));
  };
  const auto json = [&roster = roster] {
    nlohmann::ordered_json report = {{"etcd_mode", roster.etcd_minor != 0},
                                     {"next_step", NextStep(roster)}};
    for (const Roster::Seat& seat : roster.seats)
      report["members"].push_back({{"id", IdText(seat.member.id())},
                                   {"name", seat.member.name()},
                                   {"runs", RunsText(seat)}});
    return report.dump();
  };
  return Show(call, {.simple = simple, .json = json});
}

absl::Status Finish(const Invocation& call) {
  ASSIGN_OR_RETURN(target, Target::Resolve(call.connection));
  const absl::Status status = AskOnce<operationspb::FinishMigrationResponse>(
                                  target, rpc::kFinishMigration, operationspb::PositionRequest())
                                  .status();
  RETURN_IF_ERROR(NeedingBulkhead(status));
  std::cout << "the migration is finished, and no etcd can join this cluster now\n";
  return absl::OkStatus();
}

}  // namespace

void AddMigrationCommands(Command root) {
  Command migration =
      root.Add("migration", "Change a cluster from etcd one member at a time, or back.");
  AddMigrationCheck(migration);
  migration.Add("status", "Show what each member runs, and the next step.")
      .Takes("", 0, 0)
      .Does(Status);
  AddMigrationExport(migration);
  migration.Add("finish", "End the migration for good, once no etcd is left.")
      .Takes("", 0, 0)
      .Does(Finish);
}

}  // namespace bulkhead::ctl
