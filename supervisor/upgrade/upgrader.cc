#include "supervisor/upgrade/upgrader.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "shared/base/quote.h"
#include "shared/base/status.h"
#include "shared/base/version.h"
#include "shared/subprocess/subprocess.h"
#include "supervisor/settings/flags.h"
#include "supervisor/settings/live_settings.h"

namespace bulkhead::supervisor {
namespace {

using ipc::Component;

constexpr const char* kSupervisor = "supervisor";
// From the disk outwards, so that a front end never asks for what its applier does not know yet.
constexpr std::array kOrder = {Component::kWal, Component::kApply, Component::kRaft,
                               Component::kApi};

}  // namespace

Upgrader::Upgrader(Context context)
    : context_(std::move(context)), resume_limit_(context_.loop, [] {}) {
  for (const char* command : {"restart", "upgrade", "reload"}) {
    context_.operators.Handle(command, [this](const auto& request, Caller caller) {
      OnRequest(request, std::move(caller));
    });
  }
}

absl::Status Upgrader::Open() {
  const absl::StatusOr<std::string> own_path = OwnPath();
  RETURN_IF_ERROR(own_path.status());
  own_path_ = *own_path;
  auto program = Program::Open("/proc/self/exe");
  RETURN_IF_ERROR(program.status());
  own_program_ = *program;
  for (Slot& slot : context_.daemons.slots()) {
    const std::string path = DaemonPath(own_path_, slot.component);
    if (!(*program)->IsAt(path)) program = Program::Open(path);  // Front ends share one.
    RETURN_IF_ERROR(program.status());
    slot.program = *program;
  }
  return absl::OkStatus();
}

void Upgrader::Restore(const ReexecResume& resume) {
  const ReexecState& state = resume.state();
  const bool rejected = !resume.rejection().empty();
  context_.daemons.Restore(state);
  own_path_ = state.own_path;
  own_program_ = Inherit(rejected ? state.previous : state.next);
  restarts_ = state.restarts + 1;
  job_ = Job{.caller = Caller(Inherit(state.caller)),
             .is_reload = state.is_reload,
             .notes = state.notes,
             .errors = state.errors};
  previous_version_ = state.previous_version;
  Report(kSupervisor, kVersion,
         rejected ? absl::FailedPreconditionError(resume.rejection()) : absl::OkStatus());
  resume_limit_.StartAfter(context_.settings.upgrade_timeout);
}

// ---- Requests ----

void Upgrader::OnRequest(const control::OperatorRequest& request, Caller caller) {
  Job job;
  if (const absl::Status status = Plan(request, job); !status.ok())
    return caller.Reply({.error = std::string(status.message())});
  job.caller = std::move(caller);
  job_ = std::move(job);
  if (!job_->is_reload) return;
  log::Info("reloading");
  for (Observer* observer : context_.observers) observer->OnReloading();
  if (const absl::Status status = Reread(); !status.ok()) {
    log::Error("keeping the settings, as the new ones are invalid", {{"error", status}});
    job_->errors.push_back(
        absl::StrCat("the settings are invalid, so nothing has been changed: ", status.message()));
    job_->steps.clear();
  }
}

absl::Status Upgrader::Plan(const control::OperatorRequest& request, Job& job) {
  if (stopping_) return absl::UnavailableError("the member is stopping");
  if (job_) return absl::UnavailableError("a restart, upgrade or reload is already under way");
  job.is_reload = request.command == "reload";
  job.is_restart = request.command == "restart";
  const bool all = request.component.empty() && !job.is_restart;
  for (const Component component : kOrder) {
    if (!all && request.component != control::ComponentName(component)) continue;
    for (Slot& slot : context_.daemons.slots()) {
      if (slot.component == component) job.steps.push_back(&slot);
    }
  }
  if (all || request.component == kSupervisor) job.steps.push_back(nullptr);
  if (!job.steps.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError("there is no component " + Quote(request.component) +
                                    "; choose raft, wal, apply, api or supervisor");
}

absl::Status Upgrader::Reread() {
  const std::vector<std::string>& words = context_.command_line;
  std::vector<std::string> warnings;
  const auto fresh =
      ReadSettings({words.begin() + 1, words.end()}, subprocess::Environment(), warnings);
  RETURN_IF_ERROR(fresh.status());
  // Only a new one is touched, since the present one's disk may have stalled.
  if (fresh->config.audit_log != context_.settings.config.audit_log)
    RETURN_IF_ERROR(CheckAuditLog(fresh->config.audit_log));

  SettingChanges changes = ApplyLiveSettings(*fresh, context_.settings);
  log::SetLevel(log::ParseLevel(fresh->config.log_level).value_or(log::Level::kInfo));
  context_.daemons.PassOnLiveSettings();
  for (Observer* observer : context_.observers) observer->OnSettings(context_.settings);
  for (const std::string& warning : warnings)
    log::Warn("check the configuration", {{"warning", warning}});
  for (const auto& [flag, reason] : context_.prioritizer.refusals()) {
    // Only a flag that has just changed fails the reload. An old refusal must not fail each
    // upgrade.
    (std::erase(changes.applied, flag) != 0 ? job_->errors : job_->notes)
        .push_back(absl::StrCat(flag, " is not in force: ", reason));
  }
  if (const std::string flags = absl::StrJoin(changes.applied, ", "); !flags.empty()) {
    log::Info("applied changed settings", {{"flags", flags}});
    job_->notes.push_back("applied: " + flags);
  }
  if (const std::string flags = absl::StrJoin(changes.need_restart, ", "); !flags.empty()) {
    log::Warn("some changed settings need a restart of the member", {{"flags", flags}});
    job_->notes.push_back("changed, but not in force until the member restarts: " + flags);
  }
  return absl::OkStatus();
}

// ---- Steps ----

std::shared_ptr<ReexecFiles> Upgrader::Advance() {
  if (!job_ && std::exchange(reload_wanted_, false)) OnRequest({.command = "reload"}, {});
  while (job_) {
    if (!swap_ && !trial_) {
      if (resume_limit_.running() && context_.daemons.resuming()) break;
      job_->steps.empty() ? Finish() : BeginStep();
      continue;
    }
    const auto outcome = swap_ ? swap_->Advance() : trial_->Advance();
    if (!outcome) break;
    if (swap_ || !outcome->ok()) {
      EndStep(*outcome);
    } else if (const auto reexec = SaveState(/*is_draft=*/false); !reexec.ok()) {
      EndStep(reexec.status());
    } else {
      log::Info("the supervisor is replacing itself");
      context_.operators.Pause();
      // The signal stays pending across the exec, so the next supervisor reloads.
      if (reload_wanted_) (void)kill(getpid(), SIGHUP);
      return *reexec;
    }
  }
  return nullptr;
}

void Upgrader::BeginStep() {
  Slot* const slot = job_->steps.front();
  const std::string path = slot ? DaemonPath(own_path_, slot->component) : own_path_;
  const auto running = slot ? slot->program : own_program_;
  if (!job_->is_restart && running->IsAt(path)) return job_->steps.pop_front();

  previous_version_ = slot ? slot->build.version : kVersion;
  if (!context_.settings.config.member_was_ready) {
    return EndStep(absl::FailedPreconditionError(
        "the member has not served yet, so nothing could show that a successor works"));
  }
  if (job_->is_restart) {
    next_program_ = running;
  } else if (!next_program_ || !next_program_->IsAt(path)) {  // Front ends share one.
    const auto program = Program::Open(path);
    if (!program.ok()) return EndStep(program.status());
    next_program_ = *program;
  }
  log::Info("replacing a component",
            {{"name", slot ? control::ComponentName(slot->component) : kSupervisor},
             {"version", previous_version_}});
  const Duration timeout = context_.settings.upgrade_timeout;
  if (slot != nullptr) {
    swap_.emplace(context_.loop, context_.daemons, context_.settings.config, *slot, next_program_,
                  timeout);
  } else if (const auto draft = SaveState(/*is_draft=*/true); draft.ok()) {
    trial_.emplace(context_.loop, context_.daemons, *next_program_, **draft, timeout);
  } else {
    EndStep(draft.status());
  }
}

void Upgrader::EndStep(const absl::Status& outcome) {
  const Slot* const slot = job_->steps.front();
  job_->steps.pop_front();
  swap_.reset();
  if (trial_) context_.daemons.Resume();
  trial_.reset();
  if (slot == nullptr) return Report(kSupervisor, kVersion, outcome);
  Report(control::ComponentName(slot->component), slot->build.version, outcome);
  if (outcome.ok()) return;
  // The other front ends would get the same binary.
  std::erase_if(job_->steps,
                [&](const Slot* next) { return next && next->component == slot->component; });
}

void Upgrader::Report(const std::string& name, const std::string& version,
                      const absl::Status& outcome) {
  if (outcome.ok()) {
    log::Info("replaced a component",
              {{"name", name}, {"from", previous_version_}, {"to", version}});
    job_->notes.push_back(absl::StrCat(name, ": replaced ", previous_version_, " with ", version));
  } else {
    log::Error("did not replace a component",
               {{"name", name}, {"version", version}, {"error", outcome}});
    job_->errors.push_back(absl::StrCat(name, " stays at ", version, ": ", outcome.message()));
  }
}

void Upgrader::Finish() {
  Job job = *std::exchange(job_, std::nullopt);
  next_program_ = nullptr;
  if (job.notes.empty() && job.errors.empty()) job.notes.emplace_back("nothing has changed");
  const std::string error = absl::StrJoin(job.errors, "; ");
  if (job.is_reload && !stopping_) {
    log::Info(error.empty() ? "reloaded" : "the reload is over, but part of it failed");
    for (Observer* observer : context_.observers)
      observer->OnReloaded(error.empty() ? absl::OkStatus() : absl::UnknownError(error));
  }
  job.caller.Reply({.error = error, .notes = job.notes});
  if (reload_wanted_) context_.loop.StayAwake();
}

void Upgrader::OnStopping() {
  stopping_ = true;
  if (!job_) return;
  swap_.reset();
  if (trial_) context_.daemons.Resume();
  trial_.reset();
  job_->errors.emplace_back("the member is stopping");
  Finish();
}

absl::StatusOr<std::shared_ptr<ReexecFiles>> Upgrader::SaveState(bool is_draft) {
  auto reexec = std::make_shared<ReexecFiles>();
  ReexecState& state = reexec->state;
  std::array<char, 16> name{};
  prctl(PR_GET_NAME, name.data());
  state.process_name = name.data();
  state.command_line = context_.command_line;
  state.own_path = own_path_;
  state.previous = reexec->Keep(*own_program_);
  state.next = reexec->Keep(*next_program_);
  state.restarts = restarts_;
  state.config = control::Encode(context_.settings.config);
  state.settings = context_.settings.description;
  state.operator_socket = reexec->Keep(context_.operators.listener());
  state.caller = reexec->Keep(job_->caller.connection().get());
  state.is_reload = job_->is_reload;
  state.notes = job_->notes;
  state.errors = job_->errors;
  state.previous_version = previous_version_;
  context_.daemons.Save(*reexec);
  if (!is_draft) context_.daemons.SaveSharedFiles(*reexec);
  context_.save_other_parts(*reexec);
  RETURN_IF_ERROR(reexec->Seal());
  return reexec;
}

}  // namespace bulkhead::supervisor
