#include "supervisor/settings/flag_kinds.h"

namespace bulkhead::supervisor {

std::vector<Flag> CommandFlags() {
  return {
      Plain("config-file", "", &Settings::config_file,
            "Take every setting from this YAML file. Other flags and variables are then ignored.")
          .Command(),
      Plain(
          "environment-file", "", &Settings::environment_files,
          "Read variables from these files, in systemd's syntax. One written -PATH may be missing.")
          .Command(),
      Plain("check-config", "false", &Settings::check_config,
            "Check the settings, print them, and exit.")
          .Command(),
      Plain("version", "false", &Settings::show_version, "Print the version.").Command(),
      Plain("help", "false", &Settings::show_help, "Print the flags.").Command(),
  };
}

}  // namespace bulkhead::supervisor
