// bulkhead-api: a front end.
//
// Owns client connections, validation, watchers, and the Lock and Election recipes. Sends writes
// and linearizable reads to Raft and other reads to the applier, and gets results and events back.
// Stores nothing. README.md, beside this file, is a guide to the code.
//
// If it is killed its connections drop, but the supervisor keeps the ports open and nothing else
// notices. Writes that it had proposed may still be applied.

#include "daemons/frontend/frontend.h"
#include "shared/control/daemon.h"

int main(int argc, char** argv) {
  bulkhead::control::Daemon daemon(argc, argv, bulkhead::ipc::Component::kApi);
  bulkhead::frontend::Frontend frontend(daemon.loop(), daemon.config(), daemon.session(),
                                        daemon.TakeListeners(), [&] { daemon.ReportReady(); });
  daemon.OnTls(frontend.tls().Loader());
  daemon.OnLiveSettings([&] { frontend.OnLiveSettings(); });
  daemon.OnStop(
      [&](bulkhead::Duration grace) { frontend.Stop(grace, [&] { daemon.loop().Stop(); }); });
  auto& upgrade_hold = frontend.upgrade_hold();
  daemon.OnPrepare([&](auto replaced, const auto& done) { upgrade_hold.Prepare(replaced, done); });
  daemon.OnHold([&](auto replaced, const auto& done) { upgrade_hold.Hold(replaced, done); });
  daemon.OnRelease([&] { upgrade_hold.Release(); });
  daemon.Run(frontend.endpoint());
  return 0;
}
