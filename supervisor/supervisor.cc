#include "supervisor/supervisor.h"

#include <absl/strings/str_cat.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "shared/base/status.h"
#include "shared/ring/channel.h"

namespace bulkhead::supervisor {
namespace {

using control::Kind;
using ipc::Component;

constexpr int kCrashesMax = 12;
constexpr Duration kSoundRun = std::chrono::minutes(1);
// For each kind of daemon. Killing one that takes longer loses nothing but a quick next start.
constexpr Duration kStopTimeout = std::chrono::seconds(15);
constexpr int kLogLinesPerTurn = 1024;

bool AreJoined(Component a, Component b) {
  if (a == b) return false;
  if (a == Component::kRaft || b == Component::kRaft) return true;
  return a != Component::kWal && b != Component::kWal;
}

bool Serves(Component component, control::ListenerKind kind) {
  return component == (kind == control::ListenerKind::kPeer ? Component::kRaft : Component::kApi);
}

std::string DescribeExit(int wait_status) {
  if (WIFSIGNALED(wait_status)) return absl::StrCat("killed by signal ", WTERMSIG(wait_status));
  return absl::StrCat("exit status ", WEXITSTATUS(wait_status));
}

}  // namespace

sigset_t SupervisedSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, number);
  return signals;
}

Supervisor::Slot::Slot(Supervisor& supervisor, Child opened)
    : child(std::move(opened)),
      restart_timer(supervisor.loop_, [this, &supervisor] { supervisor.Start(*this); }) {}

Supervisor::Supervisor(const Settings& settings, const DataDir& data_dir,
                       const Listeners& listeners, LogWriter& log_writer)
    : settings_(settings),
      config_(settings.config),
      data_dir_(data_dir),
      listeners_(listeners),
      log_writer_(log_writer),
      sockets_(data_dir.runtime_dir()),
      stop_timer_(loop_, [this] { OnStopTimeout(); }),
      hang_timer_(loop_, [this] { CheckForHangs(); }) {}

absl::Status Supervisor::Open() {
  std::vector<Component> components(settings_.frontends, Component::kApi);
  components.insert(components.end(), {Component::kRaft, Component::kApply, Component::kWal});
  for (const Component component : components) {
    absl::StatusOr<Child> child = Child::Open(component);
    RETURN_IF_ERROR(child.status());
    slots_.emplace_back(*this, *std::move(child));
  }
  const auto control = sockets_.Open(control::Sockets::Type::kRouter, control::kControlSocket);
  RETURN_IF_ERROR(control.status());
  control_socket_ = *control;
  const auto logs = sockets_.Open(control::Sockets::Type::kPull, control::kLogSocket);
  RETURN_IF_ERROR(logs.status());
  log_socket_ = *logs;
  const sigset_t signals = SupervisedSignals();
  signals_ = Fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  return signals_.valid() ? absl::OkStatus() : ErrnoError("signalfd");
}

absl::StatusOr<Ending> Supervisor::Run() {
  RETURN_IF_ERROR(Open());
  const ReadWatch signal_watch(loop_, signals_.get(), [this] { OnSignal(); });
  // Waking is enough: both sockets are served at the end of every turn, after any send.
  const ReadWatch control_watch(loop_, sockets_.ReadinessFd(control_socket_), [] {});
  const ReadWatch log_watch(loop_, sockets_.ReadinessFd(log_socket_), [] {});
  loop_.AtTurnEnd([this] {
    ServeLogs();
    ServeControl();
  });
  if (settings_.daemon_hang_timeout != Duration{}) CheckForHangs();
  for (Slot& slot : slots_) Start(slot);
  loop_.Run();
  return ending_.value_or(Ending{});
}

void Supervisor::Start(Slot& slot) {
  const Component component = slot.child.peer().component;
  control::Message setup{.kind = Kind::kSetup};
  std::vector<int> fds;
  for (const control::Listener& listener : listeners_.all()) {
    if (!Serves(component, listener.kind)) continue;
    setup.listeners.push_back(listener.kind);
    fds.push_back(listener.socket.get());
  }
  fds.push_back(data_dir_.runtime_dir());
  if (component == Component::kWal || component == Component::kApply) {
    for (const int lock : data_dir_.locks()) fds.push_back(lock);
  }
  slot.started_at = loop_.now();
  slot.connected = false;
  slot.owes_answer = true;
  slot.hang_detector = {};
  if (const absl::Status status = slot.child.Start(setup, fds); !status.ok()) {
    log::Error("cannot start a daemon", {{"daemon", slot.child.name()}, {"error", status}});
    return ScheduleRestart(slot);
  }
  log::Info("started a daemon", {{"daemon", slot.child.name()}, {"pid", slot.child.pid()}});
  for (Slot& other : slots_) {
    if (other.child.running() && AreJoined(component, other.child.peer().component))
      Join(slot.child, other.child);
  }
}

void Supervisor::Join(Child& first, Child& second) {
  const auto files = ring::ChannelFiles::Create();
  if (!files.ok()) {
    log::Error("cannot connect a daemon", {{"daemon", first.name()}, {"error", files.status()}});
    return first.Kill();
  }
  const std::vector<int> fds = {files->memory.get(), files->bells[0].get(), files->bells[1].get()};
  first.Send({.kind = Kind::kAttach, .peer = second.peer(), .side = 0}, fds);
  second.Send({.kind = Kind::kAttach, .peer = first.peer(), .side = 1}, fds);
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
  int wait_status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &wait_status, WNOHANG)) > 0;) {
    for (Slot& slot : slots_) {
      if (slot.child.pid() == pid) OnExit(slot, wait_status);
    }
  }
}

void Supervisor::OnExit(Slot& slot, int wait_status) {
  ServeLogs();  // What it said on the way belongs before its end.
  const std::string last_words = slot.child.Reaped();
  for (Slot& other : slots_) other.child.Send({.kind = Kind::kDetach, .peer = slot.child.peer()});
  if (slot.child.peer().component == Component::kRaft) handing_over_ = false;

  const int code = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : -1;
  const std::string reason = last_words.empty() ? DescribeExit(wait_status) : last_words;
  const std::initializer_list<log::Field> fields = {{"daemon", slot.child.name()},
                                                    {"reason", reason}};
  if (code == control::kExitFailMember) {
    log::Write(log::Level::kFatal, "the member cannot go on", fields);
    return BeginStop({.status = 1});
  }
  if (code == control::kExitRetireMember) {
    log::Warn("the member has been removed from its cluster", fields);
    return BeginStop({});
  }
  if (!slot.told_to_stop || (code != 0 && slot.connected)) log::Error("a daemon died", fields);
  if (ending_) return ContinueStop();

  ScheduleRestart(slot);
  // One that asks to be restarted, as on a full disk, may be for as long as that takes.
  // A crash may come only after a long replay. A kill from outside says less about the daemon.
  const bool killed = WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGKILL;
  const bool crashed_early =
      code != control::kExitRestart &&
      (killed ? slot.backoff.failures() > 0 : loop_.now() - slot.started_at < kSoundRun);
  slot.crashes = crashed_early ? slot.crashes + 1 : 0;
  if (slot.crashes == kCrashesMax) {
    log::Write(log::Level::kFatal, "a daemon keeps crashing", fields);
    BeginStop({.status = 1, .signal = SIGABRT});  // etcd's unit has Restart=on-abnormal.
  }
}

void Supervisor::ScheduleRestart(Slot& slot) {
  const Duration pause = slot.backoff.After(loop_.now() - slot.started_at);
  log::Info("restarting a daemon",
            {{"daemon", slot.child.name()}, {"pause-ms", pause / std::chrono::milliseconds(1)}});
  slot.restart_timer.StartAfter(pause);
}

void Supervisor::CheckForHangs() {
  hang_timer_.StartAfter(settings_.daemon_hang_timeout / HangDetector::kChecksPerTimeout);
  for (Slot& slot : slots_) {
    if (!slot.child.running()) continue;
    if (!std::exchange(slot.owes_answer, true)) {
      Order(slot, {.kind = Kind::kPing});
    } else if (slot.hang_detector.OnSilence(slot.child.peer().component,
                                            ReadActivity(slot.child.pid()))) {
      log::Error("killing a daemon that is hung",
                 {{"daemon", slot.child.name()}, {"pid", slot.child.pid()}});
      slot.hang_detector = {};
      slot.child.Kill();
    }
  }
}

void Supervisor::ServeLogs() {
  for (int i = 0; i < kLogLinesPerTurn; ++i) {
    const std::vector<std::string> parts = sockets_.Receive(log_socket_);
    if (parts.empty()) return;
    if (const auto line = control::Decode<control::LogLine>(parts.front())) {
      log_writer_.CountDropped(line->dropped_before);
      log_writer_.Write(control::ComponentName(line->component), line->record);
    }
  }
  loop_.StayAwake();
}

void Supervisor::ServeControl() {
  for (std::vector<std::string> parts; !(parts = sockets_.Receive(control_socket_)).empty();) {
    const auto message = control::Decode<control::Message>(parts.back());
    for (Slot& slot : slots_) {
      if (message && slot.child.running() && log::Hex(slot.child.peer().session) == parts.front()) {
        OnReport(slot, message->kind);
      }
    }
  }
}

void Supervisor::OnReport(Slot& slot, Kind kind) {
  if (kind == Kind::kHello || kind == Kind::kPong) {
    slot.owes_answer = false;
    slot.hang_detector.OnAnswer();
  }
  if (kind == Kind::kHello) {
    slot.connected = true;
    Order(slot, {.kind = Kind::kConfig, .text = control::Encode(config_)});
  } else if (kind == Kind::kHandedOver && handing_over_) {
    handing_over_ = false;
    ContinueStop();
  } else if (kind == Kind::kReady) {
    if (config_.member_was_ready || ending_) return;
    config_.member_was_ready = true;
    config_.force_new_cluster = false;
    log::Info("ready to serve client requests");
  }
}

void Supervisor::Order(const Slot& slot, const control::Message& message) {
  sockets_.Send(control_socket_, {log::Hex(slot.child.peer().session), control::Encode(message)});
}

void Supervisor::BeginStop(Ending ending) {
  if (ending_) {
    if (ending.status != 0) ending_ = ending;
    return ContinueStop();
  }
  ending_ = ending;
  for (Slot& slot : slots_) {
    slot.restart_timer.Cancel();
    if (slot.child.peer().component == Component::kRaft && slot.child.running() && slot.connected) {
      handing_over_ = true;
      Order(slot, {.kind = Kind::kHandOver});
      stop_timer_.StartAfter(config_.RequestTimeout());
    }
  }
  ContinueStop();
}

void Supervisor::ContinueStop() {
  if (handing_over_) return;
  const auto next = std::find_if(slots_.begin(), slots_.end(),
                                 [](const Slot& slot) { return slot.child.running(); });
  if (next == slots_.end()) return loop_.Stop();
  for (Slot& slot : slots_) {
    if (slot.child.peer().component != next->child.peer().component || slot.told_to_stop) continue;
    slot.told_to_stop = true;
    stop_timer_.StartAfter(kStopTimeout);
    if (slot.connected) {
      Order(slot, {.kind = Kind::kStop});
    } else {
      slot.child.Kill();  // It has not been configured, so it has nothing to save.
    }
  }
}

void Supervisor::OnStopTimeout() {
  if (std::exchange(handing_over_, false)) {
    log::Warn("stopping without having handed over leadership");
    return ContinueStop();
  }
  for (const Slot& slot : slots_) {
    if (!slot.told_to_stop || !slot.child.running()) continue;
    log::Warn("killing a daemon that did not stop in time", {{"daemon", slot.child.name()}});
    slot.child.Kill();
  }
}

}  // namespace bulkhead::supervisor
