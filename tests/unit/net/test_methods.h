#pragma once

#include <atomic>
#include <set>

#include "shared/net/call.h"

namespace bulkhead::test {

// A service "t.T" whose messages are plain text. It must outlive the server.
//
//   Echo      answers with the request, in two parts
//   Metadata  answers with the value of the key that the request names
//   Fail      ends with NOT_FOUND, and the request as its message
//   Hang      never answers
//   Flood     writes as many kFloodBytes messages as the request says, while there is room
//   Pieces    writes the request, three times over, as one message; "cut" stops after two
//   Chat      (a request stream) echoes each message; "pause" pauses it
struct TestMethods {
  static constexpr size_t kFloodBytes = 10'000;

  net::MethodTable Table();
  // On the server's thread.
  void ResumeAll();

  std::atomic<int> started = 0;
  std::atomic<int> live = 0;
  std::atomic<int> messages = 0;
  std::atomic<int> flooded = 0;
  std::set<net::Call*> calls;
};

}  // namespace bulkhead::test
