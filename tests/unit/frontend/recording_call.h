#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shared/net/call.h"

namespace bulkhead::frontend {

// A client's call, which keeps what it is sent.
class RecordingCall : public net::Call {
 public:
  std::optional<std::string_view> Metadata(std::string_view key) const override {
    if (key != "token" || token.empty()) return std::nullopt;
    return token;
  }
  TimePoint deadline() const override { return TimePoint::max(); }
  void Write(std::initializer_list<std::string_view> parts) override {
    std::string& message = messages.emplace_back();
    for (const std::string_view part : parts) message.append(part);
  }
  void BeginMessage(size_t /*size*/) override { messages.emplace_back(); }
  void WritePart(std::string_view bytes) override { messages.back().append(bytes); }
  bool HasRoom() override { return has_room; }
  void Finish(const absl::Status& status) override {
    if (!outcome) outcome = status;
  }
  void PauseReading(bool /*paused*/) override {}

  std::string token;
  bool has_room = true;
  std::vector<std::string> messages;
  std::optional<absl::Status> outcome;
  std::unique_ptr<net::CallHandler> handler;
};

}  // namespace bulkhead::frontend
