#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "shared/trace/context.h"

namespace opentelemetry::proto::collector::trace::v1 {
class Span;
}

namespace bulkhead::trace {

namespace otlp = opentelemetry::proto::collector::trace::v1;

// One process's part in a request. It begins when it is made, and is lost unless it is ended.
class Span {
 public:
  enum class Kind : uint8_t { kInternal, kServer };

  Span(const Context& parent, std::string_view name, Kind kind = Kind::kInternal);
  Span(Span&&) noexcept;
  Span& operator=(Span&&) noexcept;
  ~Span();

  // The context to give this span's children.
  const Context& context() const { return context_; }
  void Set(std::string_view key, std::string_view value);
  void Set(std::string_view key, int64_t value);
  // Only the failure's code is exported: its text may quote the request.
  void End(absl::StatusCode outcome = absl::StatusCode::kOk);

 private:
  Context context_;
  std::unique_ptr<otlp::Span> span_;
};

// Escapes bytes that are not UTF-8, since a collector would refuse the whole batch for them.
std::string AsText(std::string_view bytes);

// Where this process's spans go.
struct Sink {
  std::string member;
  std::string component;
  // Must not block. Returns false if the span was dropped.
  std::function<bool(std::string_view span)> send;
};
void SetSink(Sink sink);

// For spans that will not reach the collector.
void CountDropped(size_t spans);

// The sampled call whose request a front end is handling at this instant, or null.
inline const Context* current = nullptr;

}  // namespace bulkhead::trace
