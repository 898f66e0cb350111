#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "tools/ctl/cli/command.h"
#include "tools/ctl/client/client.h"

namespace bulkhead::ctl {

// top --clients and --keys. Unlike the rest of top, they ask the member at --endpoints.
class TopLoad {
 public:
  void AddTo(Command& command);
  bool is_wanted() const { return clients_ || keys_; }

  absl::Status Connect(const Globals& globals);
  // Measures for `interval`. `fits_screen` keeps the text within the terminal's height.
  absl::StatusOr<std::string> Frame(const Globals& globals, Duration interval, bool fits_screen,
                                    const std::function<bool()>& cancelled);

 private:
  bool clients_ = false;
  bool keys_ = false;
  bool ports_ = false;
  std::string prefix_;
  uint64_t depth_ = 2;
  std::string separator_ = "/";
  std::string sort_ = "requests";
  uint64_t limit_ = 20;
  std::unique_ptr<Client> client_;
};

}  // namespace bulkhead::ctl
