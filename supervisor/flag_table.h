#pragma once

#include <absl/status/status.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/settings.h"

namespace bulkhead::supervisor {

struct Flag {
  enum class Support : uint8_t {
    kWorks,
    kNoEffect,  // Accepted with a warning; `help` says why it does nothing.
    kRefused,   // Ignoring it would be unsafe, so any value but its default is an error.
  };

  std::string_view name;
  std::string_view default_value;
  std::string_view help;
  // May add warnings.
  std::function<absl::Status(std::string_view value, Settings&, std::vector<std::string>& warnings)>
      set;
  bool is_bool = false;  // Takes a value only after "=".
  Support support = Support::kWorks;
};

// Every flag, in the order of --help.
const std::vector<Flag>& FlagTable();

}  // namespace bulkhead::supervisor
