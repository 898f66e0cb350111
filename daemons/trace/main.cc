// bulkhead-trace: exports spans. It runs only with --enable-distributed-tracing.
//
// Takes encoded spans from the other daemons, and sends them to the collector in batches. While
// this process is slow or gone, the daemons queue a few thousand spans and drop the rest, so no
// request ever waits for it. Each line on its standard error becomes a warning in the member's log.
// When the supervisor closes that pipe, it sends the spans that it has, and exits.
//
// If it is killed, the spans that it holds are lost and the supervisor starts another.

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "daemons/trace/collector.h"
#include "shared/base/random.h"
#include "shared/control/socket.h"
#include "shared/metrics/board.h"
#include "shared/trace/exporter.h"
#include "shared/trace/span.h"

namespace bulkhead::trace {
namespace {

constexpr size_t kBatchSpansMax = 512;
constexpr int kGatherMillis = 100;
constexpr int kNiceness = 10;
constexpr Duration kExportTimeout = std::chrono::seconds(5);
constexpr Duration kWarningInterval = std::chrono::seconds(30);

const metrics::Counter exported("bulkhead_trace_spans_exported_total",
                                "Spans that the collector accepted.");

class Exporter {
 public:
  Exporter(Collector& collector, control::Sockets& sockets, control::Sockets::Id socket)
      : collector_(collector), sockets_(sockets), socket_(socket) {}

  void Run() {
    CountDropped(0);
    for (bool wanted = true; wanted;) {
      Gather();
      if (batch_.empty()) {
        wanted = Sleep(sockets_.ReadinessFd(socket_), -1);
        continue;
      }
      wanted = Sleep(-1, batch_.size() < kBatchSpansMax ? kGatherMillis : 0);
      Gather();
      Send();
    }
  }

 private:
  // Returns false once the supervisor has closed its end of our standard error.
  static bool Sleep(int fd, int millis) {
    std::array<pollfd, 2> fds = {{{.fd = STDERR_FILENO}, {.fd = fd, .events = POLLIN}}};
    poll(fds.data(), fds.size(), millis);
    return fds[0].revents == 0;
  }

  void Gather() {
    for (std::vector<control::Sockets::Part> parts;
         batch_.size() < kBatchSpansMax && !(parts = sockets_.Receive(socket_)).empty();) {
      batch_.emplace_back(parts.front().bytes);
    }
  }

  void Send() {
    const size_t count = batch_.size();
    const auto rejected = collector_.Export(std::exchange(batch_, {}), kExportTimeout);
    CountDropped(rejected.value_or(count));
    exported.Add(count - rejected.value_or(count));
    if (rejected.ok() || Clock::now() < next_warning_) return;
    next_warning_ = Clock::now() + kWarningInterval;
    std::cerr << "the collector did not take spans: " + rejected.status().ToString() + "\n";
  }

  Collector& collector_;
  control::Sockets& sockets_;
  const control::Sockets::Id socket_;
  std::vector<std::string> batch_;
  TimePoint next_warning_;
};

int Main(const std::vector<std::string>& arguments) {
  if (arguments.size() != 3 || !metrics::IsBoard(kExporterBoardFd)) {
    std::cerr << "bulkhead-trace is part of Bulkhead, and is started by its own `bulkhead`.\n";
    return 1;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  setpriority(PRIO_PROCESS, 0, std::max(kNiceness, getpriority(PRIO_PROCESS, 0)));
  metrics::JoinBoard(kExporterBoardFd, "trace", RandomId()).IgnoreError();
  control::Sockets sockets(kExporterRuntimeDirFd);
  const auto socket = sockets.Open(control::Sockets::Type::kPull, kSpanSocket);
  if (!socket.ok()) {
    std::cerr << socket.status().message() << '\n';
    return 1;
  }
  Collector collector(arguments[0], arguments[1], arguments[2]);
  Exporter(collector, sockets, *socket).Run();
  _exit(0);  // Shutting gRPC down takes time, and saves nothing.
}

}  // namespace
}  // namespace bulkhead::trace

int main(int argc, char** argv) { return bulkhead::trace::Main({argv + 1, argv + argc}); }
