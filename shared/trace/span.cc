#include "shared/trace/span.h"

#include <absl/strings/escaping.h>
#include <unistd.h>

#include <chrono>
#include <utility>

#include "proto/otlp/trace.pb.h"
#include "shared/base/status.h"
#include "shared/base/time.h"
#include "shared/base/utf8.h"
#include "shared/metrics/metrics.h"

namespace bulkhead::trace {
namespace {

Sink& TheSink() {
  static Sink sink;
  return sink;
}

uint64_t UnixNanos() {
  return Duration(std::chrono::system_clock::now().time_since_epoch()).count();
}

otlp::AnyValue& AddAttribute(otlp::Span& span, std::string_view key) {
  otlp::KeyValue& attribute = *span.add_attributes();
  attribute.set_key(key.data(), key.size());
  return *attribute.mutable_value();
}

}  // namespace

Span::Span(const Context& parent, std::string_view name, Kind kind)
    : context_{parent.trace, NewSpanId()}, span_(std::make_unique<otlp::Span>()) {
  span_->set_trace_id(context_.trace.data(), context_.trace.size());
  span_->set_span_id(context_.span.data(), context_.span.size());
  if (parent.span != SpanId{}) span_->set_parent_span_id(parent.span.data(), parent.span.size());
  span_->set_name(name.data(), name.size());
  span_->set_kind(kind == Kind::kServer ? otlp::Span::SERVER : otlp::Span::INTERNAL);
  span_->set_start_time_unix_nano(UnixNanos());
}

Span::Span(Span&&) noexcept = default;
Span& Span::operator=(Span&&) noexcept = default;
Span::~Span() = default;

void Span::Set(std::string_view key, std::string_view value) {
  AddAttribute(*span_, key).set_string_value(AsText(value));
}

void Span::Set(std::string_view key, int64_t value) {
  AddAttribute(*span_, key).set_int_value(value);
}

void Span::End(absl::StatusCode outcome) {
  const Sink& sink = TheSink();
  if (!sink.send) return;
  span_->set_end_time_unix_nano(UnixNanos());
  if (outcome != absl::StatusCode::kOk) {
    span_->mutable_status()->set_code(otlp::Status::ERROR);
    span_->mutable_status()->set_message(absl::StatusCodeToString(outcome));
  }
  Set("bulkhead.member", sink.member);
  Set("bulkhead.component", sink.component);
  Set("process.pid", getpid());
  if (!sink.send(span_->SerializeAsString())) CountDropped(1);
}

std::string AsText(std::string_view bytes) {
  return IsUtf8(bytes) ? std::string(bytes) : absl::CEscape(ToAbsl(bytes));
}

void SetSink(Sink sink) { TheSink() = std::move(sink); }

void CountDropped(size_t spans) {
  static const metrics::Counter dropped("bulkhead_trace_spans_dropped_total",
                                        "Spans that did not reach the collector.");
  dropped.Add(spans);
}

}  // namespace bulkhead::trace
