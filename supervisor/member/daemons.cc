#include "supervisor/member/daemons.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "shared/base/random.h"
#include "shared/base/status.h"
#include "shared/metrics/board.h"
#include "shared/ring/channel.h"

namespace bulkhead::supervisor {
namespace {

using control::Kind;
using ipc::Component;

constexpr int kCrashesMax = 12;
constexpr Duration kHealthyRun = std::chrono::minutes(1);
constexpr size_t kUnsentOrdersMax = 64;
constexpr int kLogLinesPerTurn = 1024;
constexpr Duration kResumePause = std::chrono::milliseconds(20);

bool AreJoined(Component a, Component b) {
  if (a == b) return false;
  if (a == Component::kRaft || b == Component::kRaft) return true;
  return a != Component::kWal && b != Component::kWal;
}

bool Serves(Component component, control::ListenerKind kind) {
  return component == (kind == control::ListenerKind::kPeer ? Component::kRaft : Component::kApi);
}

int ExitCode(int wait_status) { return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : -1; }

// Whether a run that has just ended brings the member closer to giving up.
bool FailedEarly(const Slot& slot, int wait_status, TimePoint now) {
  const Child& child = slot.child;
  // Do not count the time that it took to notice the hang as healthy running.
  if (child.hung) return child.answered_at < child.started_at + kHealthyRun;
  // A daemon that asks to be restarted, as on a full disk, may go on asking without limit.
  if (ExitCode(wait_status) == control::kExitRestart) return false;
  // A crash counts for a whole minute, since it may come only after a long replay. A SIGKILL from
  // outside says less about the daemon, so it counts only after a very short run.
  const bool killed = WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGKILL;
  return killed ? slot.backoff.failures() > 0 : now < child.started_at + kHealthyRun;
}

}  // namespace

// Tickets start at random, so that a late answer to an earlier supervisor matches none of ours.
Daemons::Daemons(Context context, uint64_t frontends)
    : context_(std::move(context)),
      sockets_(context_.data_dir.runtime_dir()),
      last_ticket_(RandomId() / 2) {
  std::vector<Component> components(frontends, Component::kApi);
  components.insert(components.end(), {Component::kRaft, Component::kApply, Component::kWal});
  for (const Component component : components) AddSlot(component);
}

Slot& Daemons::AddSlot(Component component) {
  return slots_.emplace_back(context_.loop, component, [this](Slot& slot) {
    ++slot.restarts;
    Start(slot);
  });
}

absl::Status Daemons::Open() {
  const auto control = sockets_.Open(control::Sockets::Type::kRouter, control::kControlSocket);
  RETURN_IF_ERROR(control.status());
  control_socket_ = *control;
  const auto logs = sockets_.Open(control::Sockets::Type::kPull, control::kLogSocket);
  RETURN_IF_ERROR(logs.status());
  log_socket_ = *logs;
  // Waking is enough: both are served at the end of every turn.
  for (const auto socket : {control_socket_, log_socket_})
    watches_.emplace_back(context_.loop, sockets_.ReadinessFd(socket), [] {});
  return absl::OkStatus();
}

std::vector<Child*> Daemons::Running() {
  std::vector<Child*> children;
  for (Slot& slot : slots_) {
    for (Child* child : {&slot.child, &slot.other}) {
      if (child->running()) children.push_back(child);
    }
  }
  return children;
}

std::vector<Child*> Daemons::Running(Component component) {
  std::vector<Child*> children = Running();
  std::erase_if(children, [&](const Child* child) { return child->component() != component; });
  return children;
}

// ---- Starting ----

void Daemons::Start(Slot& slot) {
  slot.restart_timer.Cancel();
  if (const absl::Status status = Spawn(slot.child, slot.component, slot.program); !status.ok()) {
    log::Error("cannot start a daemon", {{"daemon", slot.child.name()}, {"error", status}});
    return ScheduleRestart(slot);
  }
  Admit(slot.child);
}

absl::Status Daemons::StartStandby(Slot& slot, std::shared_ptr<const Program> program) {
  return Spawn(slot.other, slot.component, std::move(program));
}

absl::Status Daemons::Spawn(Child& child, Component component,
                            std::shared_ptr<const Program> program) {
  control::Message setup{.kind = Kind::kSetup};
  std::vector<int> fds;
  for (const control::Listener& listener : context_.listeners.all()) {
    if (!Serves(component, listener.kind)) continue;
    setup.listeners.push_back(listener.kind);
    setup.schemes.push_back(listener.schemes);
    fds.push_back(listener.socket.get());
  }
  fds.push_back(context_.data_dir.runtime_dir());
  if (component == Component::kWal || component == Component::kApply) {
    for (const int lock : context_.data_dir.locks()) fds.push_back(lock);
  }
  for (const auto& [name, file] : shared_files_) {
    setup.shared_files.push_back(name);
    fds.push_back(file.get());
  }
  child = {.peer = {component}, .program = std::move(program), .started_at = context_.loop.now()};
  RETURN_IF_ERROR(
      child.Start(setup, fds, [&](pid_t pid) { context_.prioritizer.Apply(component, pid); }));
  log::Info("started a daemon", {{"daemon", child.name()}, {"pid", child.pid}});
  for (Observer* observer : context_.observers) observer->OnStarted(child);
  return absl::OkStatus();
}

void Daemons::Admit(Child& child) {
  child.admitted = true;
  for (const Child* other : Running()) {
    // A front end that is stopping still drains its calls. Any other daemon needs no new rings.
    const bool leaving = other->told_to_stop && other->component() != Component::kApi;
    if (other->admitted && !leaving && AreJoined(child.component(), other->component()))
      Join(child, *other);
  }
  if (child.connected) Configure(child);
}

void Daemons::Join(const Child& first, const Child& second) {
  const auto files = ring::ChannelFiles::Create();
  if (!files.ok()) {
    log::Error("cannot connect a daemon", {{"daemon", first.name()}, {"error", files.status()}});
    return first.Kill();
  }
  const std::vector<int> fds = {files->memory.get(), files->bells[0].get(), files->bells[1].get()};
  first.Send({.kind = Kind::kAttach, .peer = second.peer, .side = 0}, fds);
  second.Send({.kind = Kind::kAttach, .peer = first.peer, .side = 1}, fds);
}

void Daemons::Configure(const Child& child) {
  for (Observer* observer : context_.observers) observer->OnConfiguring(child);
  Order(child, {.kind = Kind::kConfig, .text = control::Encode(context_.config)});
}

void Daemons::Detach(const Child& child) {
  for (const Child* other : Running()) {
    if (other->admitted && AreJoined(child.component(), other->component()))
      other->Send({.kind = Kind::kDetach, .peer = child.peer});
  }
}

// ---- Orders and reports ----

bool Daemons::TrySend(const Child& child, std::string_view order) {
  context_.loop.StayAwake();  // A send can clear ZeroMQ's signal that a message is waiting.
  return sockets_.Send(control_socket_, {log::Hex(child.peer.session), order});
}

void Daemons::Order(const Child& child, const control::Message& message) {
  if (!child.running()) return;
  std::deque<std::string>& unsent = unsent_[child.peer.session];
  unsent.push_back(control::Encode(message));
  SendUnsent(child);
  if (unsent.size() <= kUnsentOrdersMax) return;
  log::Error("killing a daemon that takes no orders",
             {{"daemon", child.name()}, {"pid", child.pid}});
  unsent.clear();
  child.Kill();
}

void Daemons::SendUnsent(const Child& child) {
  std::deque<std::string>& unsent = unsent_[child.peer.session];
  while (!unsent.empty() && TrySend(child, unsent.front())) unsent.pop_front();
}

void Daemons::PassOnLiveSettings() {
  for (const Child* child : Running()) {
    if (!child->connected || !child->admitted) continue;
    Order(*child, {.kind = Kind::kLogLevel, .text = context_.config.log_level});
    Config live;
    CopyLiveSettings(context_.config, live);
    Order(*child, {.kind = Kind::kLiveSettings, .text = control::Encode(live)});
  }
}

void Daemons::Resume() {
  resume_ticket_ = NewTicket();
  for (Child* child : Running()) child->resuming = child->connected && child->admitted;
  RepeatResume();
}

bool Daemons::resuming() { return std::ranges::any_of(Running(), &Child::resuming); }

void Daemons::RepeatResume() {
  for (const Child* child : Running()) {
    if (!child->resuming) continue;
    TrySend(*child,
            control::Encode(control::Message{.kind = Kind::kResume, .ticket = resume_ticket_}));
    resume_timer_.StartAfter(kResumePause);
  }
}

bool Daemons::Task(Child& child, control::Message task, uint64_t ticket) {
  if (child.connected && child.admitted && !child.resuming &&
      std::exchange(child.ticket_given, ticket) != ticket) {
    task.ticket = ticket;
    Order(child, task);
  }
  return child.ticket_done == ticket;
}

void Daemons::Stop(Child& child, Duration grace) {
  if (!child.running()) return;
  child.told_to_stop = true;
  if (child.connected && child.admitted) {
    Order(child, {.kind = Kind::kStop, .grace = grace});
  } else {
    child.Kill();
  }
}

void Daemons::Serve() {
  ServeLogs();
  for (std::vector<control::Sockets::Part> parts;
       !(parts = sockets_.Receive(control_socket_)).empty();) {
    const auto message = control::Decode<control::Message>(parts.back().bytes);
    if (!message) log::Warn("ignoring a daemon's report that is malformed");
    for (Slot& slot : slots_) {
      for (Child* child : {&slot.child, &slot.other}) {
        if (message && child->running() && log::Hex(child->peer.session) == parts.front().bytes)
          OnReport(slot, *child, *message);
      }
    }
  }
}

void Daemons::ServeLogs() {
  for (int i = 0; i < kLogLinesPerTurn; ++i) {
    const auto parts = sockets_.Receive(log_socket_);
    if (parts.empty()) return;
    const auto line = control::Decode<control::LogLine>(parts.front().bytes);
    if (!line) {
      context_.log_writer.CountDropped(1);
      continue;
    }
    context_.log_writer.CountDropped(line->dropped_before);
    if (line->parked_session == 0) {
      context_.log_writer.Write(control::ComponentName(line->component), line->record);
      continue;
    }
    for (Child* child : Running()) {
      if (child->peer.session == line->parked_session) child->ticket_done = line->parked_ticket;
    }
  }
  context_.loop.StayAwake();
}

void Daemons::OnReport(Slot& slot, Child& child, const control::Message& message) {
  SendUnsent(child);
  const bool resumed = message.kind == Kind::kDone && message.ticket == resume_ticket_;
  if (resumed) child.resuming = false;
  if (resumed || message.kind == Kind::kHello || message.kind == Kind::kPong) {
    child.owes_answer = false;
    child.answered_at = context_.loop.now();
    child.hang_detector.OnAnswer();
  }
  if (message.kind == Kind::kHello) {
    child.connected = true;
    child.build = message.build;
    if (&child == &slot.child) slot.build = message.build;
    if (child.admitted) Configure(child);
  }
  if (message.kind == Kind::kReady) child.ready = true;
  if (message.kind == Kind::kDone && !resumed) child.ticket_done = message.ticket;
  for (Observer* observer : context_.observers) observer->OnReport(child, message);
}

// ---- Deaths ----

void Daemons::CheckForHangs() {
  for (Child* child : Running()) {
    if (!child->admitted) continue;  // A standby is timed by its DaemonSwap.
    if (!std::exchange(child->owes_answer, true)) {
      metrics::NotePingSent(child->peer.session);
      Order(*child, {.kind = Kind::kPing});
    } else if (child->hang_detector.OnSilence(child->component(), ReadActivity(child->pid))) {
      log::Error("killing a daemon that is hung", {{"daemon", child->name()}, {"pid", child->pid}});
      child->hang_detector = {};
      child->hung = true;
      child->Kill();
    }
  }
}

// As PID 1, this also reaps orphans that are not ours.
void Daemons::Reap() {
  int wait_status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &wait_status, WNOHANG)) > 0;) {
    for (Slot& slot : slots_) {
      for (Child* child : {&slot.child, &slot.other}) {
        if (child->pid == pid) OnExit(slot, *child, wait_status);
      }
    }
    if (on_reaped) on_reaped(pid, wait_status);
  }
}

void Daemons::OnExit(Slot& slot, Child& child, int wait_status) {
  ServeLogs();  // Its last lines belong in the log before its exit.
  const pid_t pid = child.pid;
  child.Reaped(wait_status);
  if (child.hung) child.exit_reason = "killed because it was hung";
  unsent_.erase(child.peer.session);
  Detach(child);

  const int code = ExitCode(wait_status);
  const bool on_trial = &child == &slot.other && !child.ready;
  const bool planned =
      on_trial || (child.told_to_stop && (code == 0 || !child.connected || !child.admitted));
  for (Observer* observer : context_.observers) observer->OnExit(child, pid, planned);
  // A successor on trial cannot stop the member. If the fault that it reports is real, the last
  // good build will report it too.
  if (on_trial) {
    // Its DaemonSwap may have given up waiting for this exit, and left the slot empty.
    if (restarting_ && !slot.vacated && !slot.child.running() && !slot.restart_timer.running())
      ScheduleRestart(slot);
    return;
  }

  const std::initializer_list<log::Field> fields = {{"daemon", child.name()},
                                                    {"reason", child.exit_reason}};
  if (code == control::kExitFailMember) {
    log::Write(log::Level::kFatal, "the member cannot go on", fields);
    return context_.end_member({.status = 1});
  }
  if (code == control::kExitRetireMember) {
    log::Warn("the member has been removed from its cluster", fields);
    return context_.end_member({});
  }
  if (!planned) {
    log::Error(
        "a daemon died",
        {{"daemon", child.name()}, {"reason", child.exit_reason}, {"backtrace", child.backtrace}});
  }
  if (restarting_ && &child == &slot.child && !slot.vacated) OnCrash(slot, wait_status);
}

void Daemons::OnCrash(Slot& slot, int wait_status) {
  ++slot.crashes;
  ScheduleRestart(slot);
  const bool crashed_early = FailedEarly(slot, wait_status, context_.loop.now());
  slot.early_crashes = crashed_early ? slot.early_crashes + 1 : 0;
  if (slot.early_crashes == kCrashesMax) {
    log::Write(log::Level::kFatal, "a daemon keeps crashing",
               {{"daemon", slot.child.name()}, {"reason", slot.child.exit_reason}});
    context_.end_member({.status = 1, .signal = SIGABRT});  // etcd's unit has Restart=on-abnormal.
  }
}

void Daemons::ScheduleRestart(Slot& slot) {
  const Duration pause = slot.backoff.After(context_.loop.now() - slot.child.started_at);
  log::Info("restarting a daemon",
            {{"daemon", slot.child.name()}, {"pause-ms", pause / std::chrono::milliseconds(1)}});
  slot.restart_timer.StartAfter(pause);
}

void Daemons::StopRestarting() {
  restarting_ = false;
  for (Slot& slot : slots_) slot.restart_timer.Cancel();
}

// ---- The supervisor's exec ----

void Daemons::SaveSharedFiles(ReexecFiles& reexec) const {
  for (const auto& [name, file] : shared_files_)
    reexec.state.shared_files[name] = reexec.Keep(file.get());
}

void Daemons::Save(ReexecFiles& reexec) const {
  for (const Slot& slot : slots_) {
    const Child& child = slot.child;
    reexec.state.slots.push_back({.component = slot.component,
                                  .program = reexec.Keep(*slot.program),
                                  .build = slot.build,
                                  .restarts = slot.restarts,
                                  .crashes = slot.crashes,
                                  .pid = child.pid,
                                  .session = child.peer.session,
                                  .link = reexec.Keep(child.link.get()),
                                  .started_at = child.started_at.time_since_epoch(),
                                  .ready = child.ready});
  }
}

void Daemons::Restore(const ReexecState& state) {
  for (const auto& [name, file] : state.shared_files) shared_files_[name] = Inherit(file);
  slots_.clear();
  for (const KeptSlot& kept : state.slots) {
    Slot& slot = AddSlot(kept.component);
    slot.program = Inherit(kept.program);
    slot.build = kept.build;
    slot.restarts = kept.restarts;
    slot.crashes = kept.crashes;
    slot.child = {.peer = {kept.component, kept.session},
                  .program = slot.program,
                  .pid = static_cast<pid_t>(kept.pid),
                  .link = Inherit(kept.link),
                  .started_at = TimePoint(kept.started_at),
                  .connected = true,
                  .admitted = true,
                  .ready = kept.ready,
                  .build = kept.build,
                  .answered_at = context_.loop.now()};
  }
}

}  // namespace bulkhead::supervisor
