#pragma once

#include <chrono>
#include <functional>
#include <stdexcept>
#include <string>
#include <thread>

// The harness throws when it cannot do what it is asked, and GoogleTest fails the test.
namespace bulkhead::e2e {

// The time limit for any wait. It is long enough for a heavily loaded machine.
inline constexpr std::chrono::seconds kPatience{40};

inline void WaitFor(const std::string& what, const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("gave up waiting for " + what);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace bulkhead::e2e
