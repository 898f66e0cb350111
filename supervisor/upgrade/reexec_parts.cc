// How each part of the supervisor enters an inheritance, and comes out of it.

#include "supervisor/member/certificates.h"
#include "supervisor/member/daemons.h"
#include "supervisor/upgrade/reexec_state.h"

namespace bulkhead::supervisor {

void DataDir::Save(ReexecFiles& reexec) const {
  reexec.state.data_lock = reexec.Keep(data_lock_.get());
  reexec.state.wal_lock = reexec.Keep(wal_lock_.get());
  reexec.state.member_file_lock = reexec.Keep(member_file_lock_.get());
  reexec.state.log_file_lock = reexec.Keep(log_file_lock_.get());
  reexec.state.runtime_dir = reexec.Keep(runtime_dir_.get());
}

void DataDir::Restore(const ReexecState& state) {
  data_lock_ = Inherit(state.data_lock);
  wal_lock_ = Inherit(state.wal_lock);
  member_file_lock_ = Inherit(state.member_file_lock);
  log_file_lock_ = Inherit(state.log_file_lock);
  // Release 0.1.0 locks only the directories. A member that is serving goes on in any case.
  LockFiles().IgnoreError();
  runtime_dir_ = Inherit(state.runtime_dir);
  is_new_ = false;
}

void Listeners::Save(ReexecFiles& reexec) const {
  for (const control::Listener& listener : listeners_)
    reexec.state.listeners.push_back(
        {listener.kind, reexec.Keep(listener.socket.get()), listener.schemes});
  reexec.state.socket_files = socket_files_;
}

void Listeners::Restore(const ReexecState& state) {
  for (const KeptListener& kept : state.listeners)
    listeners_.push_back({kept.kind, Inherit(kept.socket), kept.schemes});
  socket_files_ = state.socket_files;
}

void Certificates::Save(ReexecFiles& reexec) const {
  if (client_.watcher) reexec.state.client_tls = control::Encode(client_.watcher->material());
  if (peer_.watcher) reexec.state.peer_tls = control::Encode(peer_.watcher->material());
}

void Certificates::Restore(const ReexecState& state) {
  client_.inherited = control::Decode<tls::Material>(state.client_tls);
  peer_.inherited = control::Decode<tls::Material>(state.peer_tls);
}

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
