#include "tests/e2e/harness/member.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>

namespace bulkhead::e2e {
namespace {

constexpr size_t kShownLogBytesMax = 24 << 10;

}  // namespace

std::string ServerProgram() {
  const char* program = std::getenv("BULKHEAD_BIN");
  return program != nullptr ? program : BULKHEAD_BUILT_SERVER;
}

Member::Member(std::string name)
    : embed::Member(std::move(name), {.program = ServerProgram(), .timeout = kPatience}) {}

Member::~Member() {
  if (process_ != nullptr && (testing::Test::HasFailure() || std::uncaught_exceptions() > 0)) {
    const std::string logs = earlier_logs_ + Log();
    std::cerr << "---- The end of the log of " << name() << " ----\n"
              << logs.substr(logs.size() - std::min(logs.size(), kShownLogBytesMax));
  }
  process_.reset();  // A clean stop would wait for the disks that a test has stalled.
}

void Member::StartAs(const Command& command) {
  if (Running()) throw std::logic_error(name() + " is running already");
  if (process_ != nullptr) earlier_logs_ += Log() + "---- Started again ----\n";
  process_ = std::make_unique<Process>(command);
  client_ = std::make_unique<Client>(client_port().Address());
}

std::vector<std::string> Member::Logged(const std::string& message,
                                        const std::string& field) const {
  std::vector<std::string> values;
  std::istringstream lines(Log());
  // A last line without its newline is still being written.
  for (std::string line; std::getline(lines, line) && !lines.eof();) {
    const auto json = nlohmann::json::parse(line);
    if (json.at("msg") != message) continue;
    const auto& value = json.at(field);
    values.push_back(value.is_string() ? value.get<std::string>() : value.dump());
  }
  return values;
}

std::vector<pid_t> Member::DaemonPids(const std::string& daemon) {
  std::vector<pid_t> pids;
  for (const auto& [name, pid] : process().Children()) {
    if (name == daemon) pids.push_back(pid);
  }
  return pids;
}

void Member::KillDaemon(const std::string& daemon) {
  std::vector<pid_t> old;
  WaitFor(daemon + " to run", [&] { return !(old = DaemonPids(daemon)).empty(); });
  kill(old.front(), SIGKILL);
  WaitFor(daemon + " to be restarted", [&] {
    const std::vector<pid_t> now = DaemonPids(daemon);
    return now.size() == old.size() && std::count(now.begin(), now.end(), old.front()) == 0;
  });
}

}  // namespace bulkhead::e2e
