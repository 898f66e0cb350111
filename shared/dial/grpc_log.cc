#include "shared/dial/grpc_log.h"

#ifdef GRPC_LOGS_THROUGH_ABSEIL
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>

#include <mutex>
#else
#include <grpc/support/log.h>
#endif

#include "shared/base/log.h"

namespace bulkhead::dial {

#ifdef GRPC_LOGS_THROUGH_ABSEIL

// It logs through Abseil, which would write to the standard error.
void QuietenGrpc() {
  struct Sink : absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      log::Debug("gRPC says", {{"text", std::string(entry.text_message())}});
    }
  };
  static std::once_flag once;
  std::call_once(once, [] {
    absl::InitializeLog();
    absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
    absl::AddLogSink(new Sink);
  });
}

#else

void QuietenGrpc() {
  gpr_set_log_function([](gpr_log_func_args* line) {
    log::Debug("gRPC says", {{"text", line->message}});
  });
}

#endif

}  // namespace bulkhead::dial
