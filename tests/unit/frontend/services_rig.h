#pragma once

#include <gtest/gtest.h>

#include <list>

#include "daemons/frontend/caller/callers.h"
#include "daemons/frontend/request/methods.h"
#include "daemons/frontend/services/health_service.h"
#include "daemons/frontend/services/key_cleaner.h"
#include "daemons/frontend/services/services.h"
#include "daemons/frontend/watch/watch_stream.h"
#include "tests/unit/frontend/recording_call.h"
#include "tests/unit/frontend/rig.h"

namespace bulkhead::frontend {

// Every service of a front end, over a Rig.
struct ServicesRig : Rig {
  explicit ServicesRig(const Config& settings = {}) : Rig(settings) {
    AddKvService(methods);
    AddWatchService(methods, hub);
    AddLeaseService(methods);
    AddClusterService(methods);
    AddMaintenanceService(methods, health);
    AddLockService(methods, key_cleaner, waiters);
    AddElectionService(methods, key_cleaner, waiters);
  }

  RecordingCall& Start(const std::string& path, const google::protobuf::MessageLite& request) {
    RecordingCall& call = calls.emplace_back();
    call.handler = methods.table().at(path).start(call);
    if (call.handler && !call.outcome) call.handler->OnMessage(request.SerializeAsString());
    Settle();
    return call;
  }

  // A local call takes a turn for each of its steps.
  void Settle() {
    for (int i = 0; i < 8; ++i) Turn();
  }

  // The last T that was sent to `port`.
  template <typename T>
  static test::FakePort::Sent Last(const test::FakePort& port) {
    for (auto sent = port.sent.rbegin(); sent != port.sent.rend(); ++sent) {
      if (sent->type == T::kType) return *sent;
    }
    ADD_FAILURE() << "no message of type " << static_cast<int>(T::kType);
    return {};
  }

  template <typename T>
  void Answer(const test::FakePort& port, const std::string& response) {
    const test::FakePort::Sent sent = Last<T>(port);
    Receive(kApplier, ipc::Result{.request = sent.View().As<T>().request}, response);
    Settle();
  }

  std::list<RecordingCall> calls;
};

}  // namespace bulkhead::frontend
