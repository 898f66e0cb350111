#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "shared/loop/event_loop.h"
#include "shared/metrics/metrics.h"
#include "shared/metrics/table.h"
#include "shared/net/call_observer.h"

namespace bulkhead::net {

// Keeps the grpc_server_* metrics of one method.
class GrpcMeter : public CallObserver {
 public:
  struct Shape {
    bool request_stream = false;
    bool response_stream = false;
  };

  // `timed` adds the histogram of durations.
  GrpcMeter(const EventLoop& loop, std::string_view path, Shape shape, bool timed);

  void OnStart(const Call& call, CallNotes& notes) override;
  void Deliver(CallNotes& notes, CallHandler& handler, std::string_view message) override;
  void OnSent(CallNotes& notes, size_t bytes) override;
  void OnEnd(CallNotes& notes, const absl::Status& status) override;

 protected:
  const std::string& service() const { return service_; }
  const std::string& method() const { return method_; }
  bool unary() const { return type_ == "unary"; }

 private:
  const EventLoop& loop_;
  const std::string_view type_;
  const std::string service_;
  const std::string method_;
  const metrics::Counter started_;
  const metrics::Counter received_;
  const metrics::Counter sent_;
  const metrics::Counter succeeded_;
  std::optional<metrics::Histogram> durations_;
};

// As gRPC for Go spells it, such as "DeadlineExceeded".
std::string_view CodeName(absl::StatusCode code);

// Gives every method a series for every code. A rate misses the increase with which a series first
// appears, and keeping them all in the table would cost memory.
void AddUnusedCodes(metrics::Values& values);

}  // namespace bulkhead::net
