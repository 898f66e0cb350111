#include "daemons/proxy/flags/options.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>

#include "shared/base/flag_text.h"
#include "shared/tls/ciphers.h"

namespace bulkhead::proxy {
namespace {

constexpr int kExitBadFlag = 1;
constexpr Duration kDurationMax = std::chrono::hours(24 * 365 * 50);

template <typename T>
CLI::Option* Add(CLI::App& app, const char* name, T& value, const char* help) {
  return app.add_option(name, value, help)->capture_default_str()->take_last();
}

void AddList(CLI::App& app, const char* name, std::vector<std::string>& value, const char* help) {
  app.add_option(name, value, help)->delimiter(',')->allow_extra_args(false)->capture_default_str();
}

void AddDuration(CLI::App& app, const char* name, Duration& value, const char* help) {
  const auto set = [&value, name](const std::string& text) {
    const std::optional<Duration> parsed = ParseDurationUpTo(text, kDurationMax);
    if (!parsed) throw CLI::ValidationError(name, "expected a duration such as 100ms, 5s or 1h30m");
    value = *parsed;
  };
  app.add_option_function<std::string>(name, set, help)
      ->type_name("DURATION")
      ->default_str(FormatDuration(value))
      ->take_last();
}

void AddUnused(CLI::App& app, Options& options, const std::string& name, bool is_switch,
               const std::string& why) {
  const auto warn = [&options, name, why](const auto& /*value*/) {
    options.warnings.push_back(name + " does nothing: " + why);
  };
  const std::string help = "Does nothing: " + why;
  if (is_switch) {
    app.add_flag_function(name, warn, help);
  } else {
    app.add_option_function<std::string>(name, warn, help)->take_last();
  }
}

CLI::App& AddStart(CLI::App& root, Options& o, const char* name, const char* help) {
  CLI::App& app = *root.add_subcommand(name, help)
                       ->require_subcommand(1)
                       ->add_subcommand("start", "Serve until SIGTERM or SIGINT");
  Add(app, "--listen-addr", o.listen_addr, "Where clients connect, as host:port");
  AddList(app, "--endpoints", o.endpoints, "The members' client URLs, or host:port");
  Add(app, "--discovery-srv", o.discovery_srv,
      "A domain whose SRV records name the members, in place of --endpoints");
  Add(app, "--discovery-srv-name", o.discovery_srv_name, "A suffix for the records' service name");
  AddList(app, "--discovery-dns-servers", o.dns_servers,
          "DNS servers for the records, as IP or IP:port, in place of the system's");
  app.add_flag("--insecure-discovery", o.insecure_discovery,
               "Use the SRV records without checking the members' certificates");
  return app;
}

void AddTls(CLI::App& app, Options& o) {
  Add(app, "--cert", o.dial_tls.cert, "The certificate to show to members");
  Add(app, "--key", o.dial_tls.key, "Its key");
  Add(app, "--cacert", o.dial_tls.cacert, "The authorities that sign members' certificates");
  app.add_flag("--insecure-skip-tls-verify", o.dial_tls.insecure_skip_tls_verify,
               "Accept any certificate from a member");
  app.add_flag("--lend-cert-identity", o.lend_cert_identity,
               "Let every caller without a token act as the user that --cert names");
  TlsConfig& tls = o.listen_tls;
  Add(app, "--cert-file", tls.cert_file, "The certificate to show to clients");
  Add(app, "--key-file", tls.key_file, "Its key");
  Add(app, "--trusted-ca-file", tls.trusted_ca_file,
      "Admit only clients with a certificate from these authorities");
  Add(app, "--client-crl-file", tls.crl_file, "Revoked client certificates");
  app.add_flag("--auto-tls", tls.auto_tls, "Show clients a self-signed certificate");
  Add(app, "--self-signed-cert-validity", o.self_signed_years, "How many years it lasts")
      ->check(CLI::Range(1, 100));
  Add(app, "--data-dir", o.data_dir, "Where it is kept");
  AddList(app, "--listen-cipher-suites", tls.cipher_suites, "TLS 1.2 suites, by Go's names");
  Add(app, "--tls-min-version", tls.min_version, "The oldest for clients: TLS1.2 or TLS1.3");
  Add(app, "--tls-max-version", tls.max_version, "The newest for clients");
}

void AddGrpcProxy(CLI::App& app, Options& o) {
  Add(app, "--advertise-client-url", o.advertise_client_url,
      "What the member list gives for this proxy; if empty, it lists the real members");
  Add(app, "--metrics-addr", o.metrics_addr, "Another URL that serves health and metrics");
  AddList(app, "--cors", o.cors, "Other origins whose web pages may call; * allows all");
  AddList(app, "--host-whitelist", o.host_whitelist,
          "Host names accepted in plain HTTP requests; without it, only browsers are checked");
  Add(app, "--namespace", o.key_prefix, "A prefix for every key, which clients do not see");
  Add(app, "--resolver-prefix", o.resolver_prefix, "Register this proxy under these keys");
  Add(app, "--resolver-ttl", o.resolver_ttl, "Seconds for which a registration outlives its proxy")
      ->check(CLI::Range(0, INT32_MAX));
  AddDuration(app, "--endpoints-auto-sync-interval", o.sync_interval,
              "How often to take the endpoints from the member list; 0 is never");
  AddDuration(app, "--dial-keepalive-time", o.dial_keepalive_time,
              "Ping a member after this much silence; 0 is never");
  AddDuration(app, "--dial-keepalive-timeout", o.dial_keepalive_timeout,
              "How long it has to answer");
  app.add_flag("--permit-without-stream", o.permit_without_stream,
               "Ping even while no call is open");
  Add(app, "--max-send-bytes", o.max_send_bytes, "The largest message sent to a member")
      ->check(CLI::Range(1, INT32_MAX));
  Add(app, "--max-recv-bytes", o.max_recv_bytes, "The largest message taken from a member")
      ->check(CLI::Range(1, INT32_MAX));
  Add(app, "--max-concurrent-streams", o.max_concurrent_streams, "Calls open on one connection");
  AddDuration(app, "--grpc-keepalive-min-time", o.keepalive_min_time,
              "Disconnect a client that pings more often");
  AddDuration(app, "--grpc-keepalive-interval", o.keepalive_interval,
              "Ping a client after this much silence; 0 is never");
  AddDuration(app, "--grpc-keepalive-timeout", o.keepalive_timeout, "How long it has to answer");
  AddTls(app, o);
  app.add_flag("--debug", o.debug, "Log at debug level");
  app.add_flag("--experimental-enable-grpc-logging", o.log_calls,
               "Log the method and status of each call to a member, but no content");
  app.add_flag("--experimental-serializable-ordering", o.ordered_reads,
               "Never answer a Range or Txn from an earlier revision than one already given");
  AddUnused(app, o, "--enable-pprof", true, "Bulkhead is not a Go program");
  AddUnused(app, o, "--experimental-leasing-prefix", false,
            "every linearizable read goes to a member");
}

// Returns what is wrong, or nothing.
std::string CheckGrpcProxy(Options& o) {
  TlsConfig& tls = o.listen_tls;
  if (o.resolver_prefix.empty() != (o.resolver_ttl == 0))
    return "--resolver-prefix and --resolver-ttl go together";
  if (!o.resolver_prefix.empty() && o.advertise_client_url.empty())
    return "--resolver-prefix needs --advertise-client-url";
  if (o.dial_tls.cert.empty() != o.dial_tls.key.empty()) return "--cert and --key go together";
  if (o.lend_cert_identity && o.dial_tls.cert.empty()) return "--lend-cert-identity needs --cert";
  if (tls.cert_file.empty() != tls.key_file.empty())
    return "--cert-file and --key-file go together";
  if (tls.auto_tls && !tls.cert_file.empty()) {
    tls.auto_tls = false;
    o.warnings.emplace_back("--auto-tls does nothing beside --cert-file");
  }
  if (tls.cert_file.empty() && !tls.auto_tls && !tls.trusted_ca_file.empty())
    return "--trusted-ca-file needs --cert-file or --auto-tls";
  if (!tls.crl_file.empty() && tls.trusted_ca_file.empty())
    return "--client-crl-file needs --trusted-ca-file";
  tls.client_cert_auth = !tls.trusted_ca_file.empty();
  const auto min = tls::ParseVersion(tls.min_version);
  const auto max = tls::ParseVersion(tls.max_version);
  if (!min.ok()) return "--tls-min-version: " + std::string(min.status().message());
  if (!max.ok()) return "--tls-max-version: " + std::string(max.status().message());
  if (*max != 0 && *min > *max) return "--tls-min-version is above --tls-max-version";
  if (const auto list = tls::CipherList(tls.cipher_suites); !list.ok())
    return "--listen-cipher-suites: " + std::string(list.status().message());
  if (o.max_concurrent_streams == 0) o.max_concurrent_streams = UINT32_MAX;
  return {};
}

// etcd also takes the flags of `start` before that word.
void MoveStartForward(CLI::App& root, std::vector<std::string>& arguments) {
  if (arguments.empty()) return;
  const auto named =
      root.get_subcommands([&](CLI::App* app) { return app->check_name(arguments[0]); });
  if (named.empty()) return;
  const CLI::App& start = *named.front()->get_subcommand("start");
  for (auto word = arguments.begin() + 1; word != arguments.end(); ++word) {
    if (*word == "start") {
      std::rotate(arguments.begin() + 1, word, word + 1);
      return;
    }
    const CLI::Option* flag = word->starts_with("--") ? start.get_option_no_throw(*word) : nullptr;
    if (flag != nullptr && flag->get_items_expected_min() > 0 && ++word == arguments.end()) return;
  }
}

// The arguments in the reverse order that CLI11 wants. "--flag=" becomes the flag and an empty
// word, or CLI11 would take the next argument for its value.
std::vector<std::string> Arguments(CLI::App& root, int argc, char** argv) {
  std::vector<std::string> arguments;
  for (int i = 1; i < argc; ++i) {
    std::string& argument = arguments.emplace_back(argv[i]);
    if (argument.starts_with("--") && argument.find('=') == argument.size() - 1) {
      argument.pop_back();
      arguments.emplace_back();
    }
  }
  MoveStartForward(root, arguments);
  std::reverse(arguments.begin(), arguments.end());
  return arguments;
}

}  // namespace

std::optional<int> ReadOptions(int argc, char** argv, Options& options) {
  CLI::App root("Proxies for a Bulkhead or etcd cluster", "bulkhead");
  root.require_subcommand(1);
  CLI::App& gateway =
      AddStart(root, options, "gateway", "Pass each TCP connection on to a live member");
  Add(gateway, "--trusted-ca-file", options.dial_tls.cacert,
      "The authorities that sign the certificates of members found by --discovery-srv");
  AddDuration(gateway, "--retry-delay", options.retry_delay,
              "How long a member that could not be reached is passed over");
  AddGrpcProxy(AddStart(root, options, "grpc-proxy",
                        "Serve the API, sharing watches, keep-alives and reads among clients"),
               options);
  try {
    root.parse(Arguments(root, argc, argv));
  } catch (const CLI::ParseError& error) {
    return root.exit(error) == 0 ? 0 : kExitBadFlag;
  }
  options.is_gateway = gateway.parsed();
  for (auto* list : {&options.endpoints, &options.dns_servers, &options.listen_tls.cipher_suites})
    std::erase(*list, "");
  if (options.is_gateway && options.discovery_srv.empty() && !options.dial_tls.cacert.empty())
    options.warnings.emplace_back("--trusted-ca-file does nothing without --discovery-srv");
  const std::string fault = options.is_gateway ? "" : CheckGrpcProxy(options);
  if (fault.empty()) return std::nullopt;
  std::cerr << "bulkhead: " << fault << '\n';
  return kExitBadFlag;
}

}  // namespace bulkhead::proxy
