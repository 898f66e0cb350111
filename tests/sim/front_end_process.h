#pragma once

#include <map>
#include <memory>
#include <optional>

#include "daemons/frontend/core.h"
#include "daemons/frontend/watch/watch_stream.h"
#include "tests/sim/checker.h"
#include "tests/sim/process.h"
#include "tests/sim/strangers.h"

namespace bulkhead::sim {

// A client that watches every key through one member, and resumes when its stream ends. It checks
// the events against the model.
class Subscriber : public net::Call {
 public:
  Subscriber(Simulator& simulator, Checker& checker) : simulator_(simulator), checker_(checker) {}

  // Whether it has every event so far.
  bool caught_up() const { return position_ >= checker_.model().changes().size(); }
  // Goes back, as a new client would. Its stream must be replaced.
  void Rewind(int64_t revision);
  // The first message of a new stream.
  std::string Subscribe();

  bool wants_stream = true;
  bool reading = true;
  bool away = false;  // It keeps no stream open, so nobody watches through its member.

 private:
  std::optional<std::string_view> Metadata(std::string_view /*key*/) const override { return {}; }
  std::string_view CommonName() const override { return "root"; }
  TimePoint deadline() const override { return TimePoint::max(); }
  void Write(std::initializer_list<std::string_view> parts) override;
  void BeginMessage(size_t /*size*/) override { checker_.Expect(false, "events come whole"); }
  void WritePart(std::string_view /*bytes*/) override {}
  bool HasRoom() override { return reading; }
  void Finish(const absl::Status& /*status*/) override { wants_stream = true; }
  void PauseReading(bool /*paused*/) override {}

  Simulator& simulator_;
  Checker& checker_;
  int64_t next_revision_ = 1;
  size_t position_ = 0;  // Among the model's changes.
};

// The parts of the real front end that hold and retry requests and follow events, without the
// network in front of them.
class FrontEndProcess : public Process {
 public:
  FrontEndProcess(Simulator& simulator, Checker& checker, Config config, Subscriber& subscriber);

  const ipc::Role& role() const { return parts_->core.member.role(); }
  // The checker hears of the answer to this operation.
  void Submit(uint64_t operation, frontend::Route route, std::string envelope);
  // The subscriber has changed its mind, or asks how far it has come.
  void TendSubscriber(bool ask_for_progress);
  // See Strangers. `served` must last as long as this process runs.
  void SendStranger(const Index& served);

 private:
  struct Pending {
    Pending(FrontEndProcess& process, uint64_t operation);

    frontend::Request request;
    std::string response;
  };

  struct Parts {
    Parts(const Config& config, uint64_t session) : core(loop, config, session, {}) {}

    EventLoop loop;
    frontend::Core core;
    std::optional<Strangers> strangers;
    std::optional<frontend::WatchStream> stream;
    std::map<uint64_t, Pending> pending;
  };

  void TakeTurn() override;
  ipc::Endpoint& endpoint() override { return parts_->core; }
  void OnReceiving(const ipc::Message& message) override;
  void OnSending(const ipc::Message& message) override;
  void OnKilled() override { parts_.reset(); }

  void OnReply(uint64_t operation, const frontend::Reply& reply);

  Checker& checker_;
  const Config config_;
  Subscriber& subscriber_;
  std::unique_ptr<Parts> parts_;
  int64_t revision_answered_ = 0;
};

}  // namespace bulkhead::sim
