#include "shared/discovery/job.h"

#include <nlohmann/json.hpp>

template <>
struct nlohmann::adl_serializer<bulkhead::Duration> {
  // NOLINTBEGIN(readability-identifier-naming)
  static void to_json(json& out, bulkhead::Duration value) { out = value.count(); }
  static void from_json(const json& in, bulkhead::Duration& value) {
    value = bulkhead::Duration(in.get<int64_t>());
  }
  // NOLINTEND(readability-identifier-naming)
};

namespace bulkhead::discovery {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Options, srv_domain, srv_name, dns_servers, endpoints, token,
                                   dial_timeout, request_timeout, keepalive_time, keepalive_timeout,
                                   insecure_transport, skip_tls_verify, cert_file, key_file,
                                   ca_file, server_name, user, password, auth_token)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Job, options, name, peer_urls, trusts_public_authorities)

namespace {

using nlohmann::json;

constexpr int kVersion = 1;

// The library's messages quote the text, which may hold a password.
template <typename T, typename Read>
absl::StatusOr<T> Decode(std::string_view text, Read read) {
  try {
    const json object = json::parse(text);
    if (object.at("version") == kVersion) return read(object);
    return absl::FailedPreconditionError("the discovery data comes from another release");
  } catch (const json::exception&) {
    return absl::DataLossError("the discovery data is malformed");
  }
}

}  // namespace

absl::StatusOr<std::string> EncodeJob(const Job& job) {
  try {
    return json{{"version", kVersion}, {"job", job}}.dump();
  } catch (const json::exception&) {
    return absl::InvalidArgumentError("a --discovery-* flag is not valid UTF-8");
  }
}

absl::StatusOr<Job> DecodeJob(std::string_view text) {
  return Decode<Job>(text, [](const json& object) { return object.at("job").get<Job>(); });
}

std::string EncodeReport(const Report& report) {
  json object = {{"version", kVersion}, {"members", report.members}, {"error", report.error}};
  if (report.log) {
    json fields = json::array();
    for (const log::Field& field : report.log->fields)
      fields.push_back({field.key, field.value, field.is_number});
    object["log"] = {report.log->level, report.log->unix_micros, report.log->caller,
                     report.log->message, fields};
  }
  return object.dump(-1, ' ', false, json::error_handler_t::replace) + "\n";
}

absl::StatusOr<Report> DecodeReport(std::string_view text) {
  return Decode<Report>(text, [](const json& object) {
    Report report{.members = object.at("members").get<Members>(), .error = object.at("error")};
    if (const auto line = object.find("log"); line != object.end()) {
      report.log = {line->at(0), line->at(1), line->at(2), line->at(3), {}};
      for (const json& field : line->at(4)) {
        report.log->fields
            .emplace_back(field.at(0).get<std::string>(), field.at(1).get<std::string>())
            .is_number = field.at(2);
      }
    }
    return report;
  });
}

}  // namespace bulkhead::discovery
