#include "supervisor/flag_kinds.h"

namespace bulkhead::supervisor {

std::vector<Flag> LogFlags() {
  return {
      OneOf({"debug", "info", "warn", "error", "panic", "fatal"},
            Plain("log-level", "info", &Config::log_level,
                  "debug, info, warn, error, panic or fatal.")),
      OneOf({"json", "console"},
            Plain("log-format", "json", &Settings::log_format, "json or console.")),
      Plain("log-outputs", "default", &Settings::log_outputs,
            "stderr (the default), stdout, or files."),
  };
}

}  // namespace bulkhead::supervisor
