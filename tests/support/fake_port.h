#pragma once

#include <deque>
#include <string>

#include "shared/ipc/port.h"

namespace bulkhead::test {

// A port that keeps what is sent, for a test to inspect or deliver.
class FakePort : public ipc::Port {
 public:
  struct Sent {
    ipc::Message View() const { return {type, header, payload}; }

    ipc::Type type{};
    std::string header;
    std::string payload;
    bool wake = true;
  };

  size_t Backlog() const override { return backlog; }
  void PauseReceiving(bool now_paused) override { paused = now_paused; }

  std::deque<Sent> sent;
  size_t backlog = 0;
  bool paused = false;

 private:
  void Write(ipc::Type type, std::string_view header,
             std::initializer_list<std::string_view> payload, bool wake) override {
    sent.push_back({type, std::string(header), {}, wake});
    for (const std::string_view part : payload) sent.back().payload.append(part);
  }
};

}  // namespace bulkhead::test
