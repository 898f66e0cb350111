#include "supervisor/supervisor.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>

#include "shared/base/status.h"
#include "shared/base/version.h"

namespace bulkhead::supervisor {
namespace {

const char* StateOf(const Child& child) {
  if (!child.running()) return "down";
  if (child.told_to_stop) return "stopping";
  if (!child.admitted) return "standby";
  return child.ready ? "running" : "starting";
}

}  // namespace

sigset_t SupervisedSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, number);
  return signals;
}

Supervisor::Supervisor(const Settings& settings, const DataDir& data_dir,
                       const Listeners& listeners, LogWriter& log_writer,
                       std::vector<std::string> command_line)
    : settings_(settings),
      config_(settings_.config),
      data_dir_(data_dir),
      prioritizer_(settings.priorities),
      service_manager_(loop_, config_.name),
      daemons_({loop_, config_, data_dir, listeners, log_writer, prioritizer_, observers_,
                [this](Ending ending) { BeginStop(std::move(ending)); }},
               settings.frontends),
      operators_(loop_),
      upgrader_({loop_, settings_, daemons_, operators_, prioritizer_, observers_,
                 std::move(command_line),
                 [this, &listeners](ReexecFiles& reexec) {
                   data_dir_.Save(reexec);
                   listeners.Save(reexec);
                   certificates_.Save(reexec);
                 }}),
      hang_timer_(loop_, [this] { CheckForHangs(); }),
      started_at_(loop_.now()) {
  observers_.push_back(&prioritizer_);
  observers_.push_back(&service_manager_);
  operators_.Handle("list",
                    [this](const auto& /*request*/, Caller caller) { caller.Reply(List()); });
}

absl::Status Supervisor::Open(const ReexecResume* resume) {
  if (resume != nullptr) {
    upgrader_.Restore(*resume);
    certificates_.Restore(resume->state());
  } else {
    RETURN_IF_ERROR(upgrader_.Open());
  }
  RETURN_IF_ERROR(daemons_.Open());
  RETURN_IF_ERROR(certificates_.Open(settings_));
  observers_.push_back(&certificates_);
  absl::StatusOr<Fd> listener = resume != nullptr
                                    ? Inherit(resume->state().operator_socket)
                                    : control::ListenForOperators(data_dir_.runtime_dir());
  RETURN_IF_ERROR(listener.status());
  operators_.Serve(*std::move(listener));
  const sigset_t signals = SupervisedSignals();
  signals_ = Fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  return signals_.valid() ? absl::OkStatus() : ErrnoError("signalfd");
}

absl::StatusOr<Ending> Supervisor::Run(ReexecResume* resume) {
  RETURN_IF_ERROR(Open(resume));
  for (const Child* child : daemons_.Running()) {
    for (Observer* observer : observers_) observer->OnStarted(*child);
  }
  if (resume != nullptr) resume->Complete();
  monitor_.Open(loop_, config_, data_dir_.runtime_dir(), daemons_, operators_);
  observers_.push_back(&monitor_);
  daemons_.Resume();
  const ReadWatch signal_watch(loop_, signals_.get(), [this] { OnSignal(); });
  loop_.AtTurnEnd([this] { OnTurnEnd(); });
  if (settings_.daemon_hang_timeout != Duration{}) CheckForHangs();
  for (Slot& slot : daemons_.slots()) {
    if (!slot.child.running()) daemons_.Start(slot);
  }
  daemons_.Reap();  // PrepareProcess discards a SIGCHLD that was pending during an exec.
  loop_.Run();
  return ending_.value_or(Ending{});
}

void Supervisor::OnSignal() {
  signalfd_siginfo info{};
  while (read(signals_.get(), &info, sizeof info) == sizeof info) {
    const int number = static_cast<int>(info.ssi_signo);
    if (number == SIGHUP) upgrader_.ReloadSoon();
    if ((number == SIGINT || number == SIGTERM) && !ending_) {
      log::Info("received signal; shutting down",
                {{"signal", number == SIGINT ? "interrupt" : "terminated"}});
      BeginStop({.signal = number});
    }
  }
  daemons_.Reap();
}

void Supervisor::OnTurnEnd() {
  daemons_.Serve();
  if (shutdown_) {
    if (shutdown_->Advance()) loop_.Stop();
    return;
  }
  NoticeReadiness();
  if (auto reexec = upgrader_.Advance()) {
    ending_ = Ending{.reexec = std::move(reexec)};
    loop_.Stop();
  }
}

void Supervisor::NoticeReadiness() {
  if (announced_ready_) return;
  if (!config_.member_was_ready) {
    if (std::ranges::none_of(daemons_.Running(ipc::Component::kApi), &Child::ready)) return;
    config_.member_was_ready = true;
    config_.force_new_cluster = false;
    log::Info("ready to serve client requests");
  }
  announced_ready_ = true;
  for (Observer* observer : observers_) observer->OnMemberReady();
}

void Supervisor::CheckForHangs() {
  hang_timer_.StartAfter(settings_.daemon_hang_timeout / HangDetector::kChecksPerTimeout);
  daemons_.CheckForHangs();
}

void Supervisor::BeginStop(Ending ending) {
  if (!ending_ || ending.status != 0) ending_ = std::move(ending);
  if (shutdown_) return;
  upgrader_.OnStopping();
  for (Observer* observer : observers_) observer->OnStopping();
  shutdown_.emplace(loop_, daemons_, config_.RequestTimeout());
}

control::OperatorReply Supervisor::List() {
  control::OperatorReply reply;
  reply.components.push_back({.name = "supervisor",
                              .pid = getpid(),
                              .version = kVersion,
                              .state = shutdown_ ? "stopping" : "running",
                              .uptime = loop_.now() - started_at_,
                              .restarts = upgrader_.restarts()});
  for (const Slot& slot : daemons_.slots()) {
    for (const Child* child : {&slot.child, &slot.other}) {
      if (child == &slot.other && !child->running()) continue;
      reply.components.push_back(
          {.name = control::ComponentName(slot.component),
           .pid = child->pid,
           .version = child->build.version,
           .state = StateOf(*child),
           .uptime = child->running() ? loop_.now() - child->started_at : Duration{},
           .restarts = slot.restarts,
           .crashes = slot.crashes});
    }
  }
  for (control::ComponentStatus& status : reply.components) {
    if (status.pid != 0) status.priorities = priority::Observe(static_cast<pid_t>(status.pid));
  }
  return reply;
}

}  // namespace bulkhead::supervisor
