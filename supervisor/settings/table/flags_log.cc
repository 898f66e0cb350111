#include "supervisor/settings/flag_kinds.h"

namespace bulkhead::supervisor {
namespace {

template <typename Field>
auto OfAuditLog(Field field) {
  return Nested(&Config::audit_log_rotation, field);
}

}  // namespace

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
             absl::Status status = ParseRotation(json, settings.log_rotation, warnings);
             if (status.ok() || settings.enable_log_rotation) return status;
             warnings.push_back("--log-rotation-config-json is unused, and wrong: " +
                                std::string(status.message()));
             return absl::OkStatus();
           },
       .get = [](const Settings& settings) { return FormatRotation(settings.log_rotation); }},
      Path(Plain("audit-log", "", &Config::audit_log,
                 "Append a JSON line to this file for each write and each refusal.")),
      Plain("audit-log-reads", "false", &Config::audit_log_reads, "Audit reads and watches too."),
      Between(1, kRotationNumberMax,
              Plain("audit-log-maxsize", "100", OfAuditLog(&LogRotation::megabytes_max),
                    "Rotate the audit log at this many MiB.")),
      Between(0, kRotationNumberMax,
              Plain("audit-log-maxbackup", "10", OfAuditLog(&LogRotation::backups_max),
                    "Rotated audit logs to keep. 0 keeps all.")),
      Between(0, kRotationNumberMax,
              Plain("audit-log-maxage", "0", OfAuditLog(&LogRotation::days_max),
                    "Days to keep a rotated audit log. 0 is no limit.")),
      Plain("audit-log-compress", "false", OfAuditLog(&LogRotation::compress),
            "Compress rotated audit logs with gzip."),
  };
}

}  // namespace bulkhead::supervisor
