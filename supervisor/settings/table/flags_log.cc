#include "supervisor/settings/flag_kinds.h"

namespace bulkhead::supervisor {

std::vector<Flag> LogFlags() {
  return {
      WithAliases({{"", "info"}, {"warning", "warn"}, {"dpanic", "panic"}}, /*any_case=*/true,
                  OneOf({"debug", "info", "warn", "error", "panic", "fatal"},
                        Plain("log-level", "info", &Config::log_level,
                              "debug, info, warn, error, panic or fatal."))),
      WithAliases({{"", "json"}}, /*any_case=*/false,
                  OneOf({"json", "console"},
                        Plain("log-format", "json", &Settings::log_format, "json or console."))),
      Plain("log-outputs", "default", &Settings::log_outputs,
            "Any of stderr (the default), stdout, systemd/journal and files."),
      Plain("enable-log-rotation", "false", &Settings::enable_log_rotation,
            "Rotate the one file in --log-outputs."),
      {.name = "log-rotation-config-json",
       .default_value = "",
       .help = "A JSON object: maxsize (MiB, 100), maxage (days), maxbackups, localtime, compress.",
       .set =
           [](std::string_view json, Settings& settings, Warnings& warnings) {
             absl::Status status = settings.log_rotation.Parse(json, warnings);
             if (status.ok() || settings.enable_log_rotation) return status;
             warnings.push_back("--log-rotation-config-json is unused, and wrong: " +
                                std::string(status.message()));
             return absl::OkStatus();
           },
       .get = [](const Settings& settings) { return settings.log_rotation.Format(); }},
  };
}

}  // namespace bulkhead::supervisor
