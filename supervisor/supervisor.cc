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
                       const Listeners& listeners, LogWriter& log_writer)
    : settings_(settings),
      config_(settings.config),
      data_dir_(data_dir),
      prioritizer_(settings.priorities),
      service_manager_(loop_, config_.name),
      daemons_({loop_, config_, data_dir, listeners, log_writer, prioritizer_, observers_,
                [this](Ending ending) { BeginStop(ending); }},
               settings.frontends),
      operators_(loop_),
      hang_timer_(loop_, [this] { CheckForHangs(); }),
      started_at_(loop_.now()) {
  observers_.push_back(&prioritizer_);
  observers_.push_back(&service_manager_);
  operators_.Handle("list",
                    [this](const auto& /*request*/, Caller caller) { caller.Reply(List()); });
}

absl::Status Supervisor::Open() {
  const absl::StatusOr<std::string> own_path = OwnPath();
  RETURN_IF_ERROR(own_path.status());
  const Slot* last = nullptr;
  for (Slot& slot : daemons_.slots()) {
    const auto program = last != nullptr && last->component == slot.component
                             ? last->program
                             : Program::Open(DaemonPath(*own_path, slot.component));
    RETURN_IF_ERROR(program.status());
    slot.program = *program;
    last = &slot;
  }
  RETURN_IF_ERROR(daemons_.Open());
  monitor_.Open(loop_, config_, data_dir_.runtime_dir(), daemons_, operators_);
  observers_.push_back(&monitor_);
  RETURN_IF_ERROR(certificates_.Open(settings_));
  observers_.push_back(&certificates_);
  absl::StatusOr<Fd> listener = control::ListenForOperators(data_dir_.runtime_dir());
  RETURN_IF_ERROR(listener.status());
  operators_.Serve(*std::move(listener));
  const sigset_t signals = SupervisedSignals();
  signals_ = Fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  return signals_.valid() ? absl::OkStatus() : ErrnoError("signalfd");
}

absl::StatusOr<Ending> Supervisor::Run() {
  RETURN_IF_ERROR(Open());
  const ReadWatch signal_watch(loop_, signals_.get(), [this] { OnSignal(); });
  loop_.AtTurnEnd([this] { OnTurnEnd(); });
  if (settings_.daemon_hang_timeout != Duration{}) CheckForHangs();
  for (Slot& slot : daemons_.slots()) daemons_.Start(slot);
  loop_.Run();
  return ending_.value_or(Ending{});
}

void Supervisor::OnSignal() {
  signalfd_siginfo info{};
  while (read(signals_.get(), &info, sizeof info) == sizeof info) {
    const int number = static_cast<int>(info.ssi_signo);
    if (number == SIGHUP) log::Warn("ignoring SIGHUP: there is nothing to reload");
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
}

void Supervisor::NoticeReadiness() {
  if (config_.member_was_ready ||
      std::ranges::none_of(daemons_.Running(ipc::Component::kApi), &Child::ready)) {
    return;
  }
  config_.member_was_ready = true;
  config_.force_new_cluster = false;
  log::Info("ready to serve client requests");
  for (Observer* observer : observers_) observer->OnMemberReady();
}

void Supervisor::CheckForHangs() {
  hang_timer_.StartAfter(settings_.daemon_hang_timeout / HangDetector::kChecksPerTimeout);
  daemons_.CheckForHangs();
}

void Supervisor::BeginStop(Ending ending) {
  if (!ending_ || ending.status != 0) ending_ = ending;
  if (shutdown_) return;
  for (Observer* observer : observers_) observer->OnStopping();
  shutdown_.emplace(loop_, daemons_, config_.RequestTimeout());
}

control::OperatorReply Supervisor::List() {
  control::OperatorReply reply;
  reply.components.push_back({.name = "supervisor",
                              .pid = getpid(),
                              .version = kVersion,
                              .state = shutdown_ ? "stopping" : "running",
                              .uptime = loop_.now() - started_at_});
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
  return reply;
}

}  // namespace bulkhead::supervisor
