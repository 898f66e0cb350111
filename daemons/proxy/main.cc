// bulkhead-proxy: the TCP gateway and the gRPC proxy, which run apart from any member. `bulkhead
// gateway` and `bulkhead grpc-proxy` become this program.
//
// Owns its clients' connections and its own to the members. Writes only its log, and the
// certificate of --auto-tls.
//
// If it is killed its clients reconnect, and its registration lapses. Writes that it had passed on
// may still be applied.

#include <absl/time/time.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <string>
#include <utility>

#include "daemons/proxy/endpoints/endpoints.h"
#include "daemons/proxy/flags/options.h"
#include "daemons/proxy/grpc_proxy.h"
#include "daemons/proxy/tcp_gateway.h"
#include "shared/base/heap.h"
#include "shared/base/log.h"
#include "shared/base/version.h"
#include "shared/gateway/json_encoder.h"
#include "shared/systemd/sockets.h"

namespace bulkhead::proxy {
namespace {

// In a member's JSON form. A line is dropped if standard error is blocked.
void WriteLogLine(const log::Record& record) {
  std::string line;
  const auto add = [&line](std::string_view key, std::string_view value, bool is_number = false) {
    line += line.empty() ? '{' : ',';
    gateway::AppendJsonString(key, line);
    line += ':';
    if (is_number) {
      line += value;
    } else {
      gateway::AppendJsonString(value, line);
    }
  };
  add("level", log::LevelName(record.level));
  add("ts", absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", absl::FromUnixMicros(record.unix_micros),
                             absl::UTCTimeZone()));
  add("caller", record.caller);
  add("msg", record.message);
  add("component", "proxy");
  for (const log::Field& field : record.fields) add(field.key, field.value, field.is_number);
  line += "}\n";
  if (pollfd output{STDERR_FILENO, POLLOUT, 0}; poll(&output, 1, 0) == 1) {
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
  }
}

// Uses _exit, because exit or a return would destroy objects that other threads are still using.
void ExitOnFailure(const absl::Status& status) {
  if (status.ok()) return;
  log::Write(log::Level::kFatal, "cannot start", {{"error", status}});
  _exit(1);
}

// Before any thread starts, so that all inherit the mask.
Fd CatchStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return Fd(signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC));
}

[[noreturn]] void Run(const Options& options) {
  KeepLargeBuffers();
  (void)signal(SIGPIPE, SIG_IGN);
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  log::SetSink(options.debug ? log::Level::kDebug : log::Level::kInfo, WriteLogLine);
  for (const std::string& warning : options.warnings)
    log::Warn("check the configuration", {{"warning", warning}});
  const auto targets = FindEndpoints(options);
  ExitOnFailure(targets.status());

  const Fd signals = CatchStopSignals();
  EventLoop loop;
  TcpGateway tcp_gateway(loop, options);
  GrpcProxy grpc_proxy(loop, options);
  ExitOnFailure(options.is_gateway ? tcp_gateway.Start(*targets) : grpc_proxy.Start(*targets));
  bool stopping = false;
  const ReadWatch on_signal(loop, signals.get(), [&] {
    if (signalfd_siginfo info{}; read(signals.get(), &info, sizeof info) < 0) return;
    systemd::Notify("STOPPING=1");
    if (options.is_gateway || std::exchange(stopping, true)) return loop.Stop();
    grpc_proxy.Stop([&loop] { loop.Stop(); });
  });
  log::Info("ready to proxy client requests",
            {{"version", kVersion}, {"listen-addr", options.listen_addr}});
  systemd::Notify("READY=1");
  loop.Run();
  log::Info("stopped");
  _exit(0);
}

}  // namespace
}  // namespace bulkhead::proxy

int main(int argc, char** argv) {
  bulkhead::proxy::Options options;
  if (const auto status = bulkhead::proxy::ReadOptions(argc, argv, options)) return *status;
  bulkhead::proxy::Run(options);
}
