#include "tools/ctl/cli/run.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <iostream>

#include "shared/base/status.h"
#include "tools/ctl/cli/help.h"
#include "tools/ctl/cli/parser.h"

namespace bulkhead::ctl {
namespace {

using Words = std::vector<std::string>;

const Words kFormats = {"simple", "json", "table", "fields", "protobuf"};

void AddConnectionFlags(Command& root, ConnectionFlags& flags) {
  root.Option("--endpoints", flags.endpoints,
              "Members' client URLs or addresses, with commas between.")
      .Option("-d,--discovery-srv", flags.discovery_srv,
              "Take the endpoints from this domain's SRV records.")
      .Option("--discovery-srv-name", flags.discovery_srv_name,
              "Look up etcd-client-NAME in place of etcd-client.")
      .Option("--discovery-dns-servers", flags.discovery_dns_servers,
              "Ask these, as IP or IP:port, for the SRV records.")
      .Option("--insecure-discovery", flags.insecure_discovery,
              "If false, use only the https records, and require certificates for the domain.")
      .Option("--cacert", flags.cacert,
              "The authorities that a server's certificate must come from.")
      .NotEmpty()
      .Option("--cert", flags.cert, "The certificate to present.")
      .NotEmpty()
      .Option("--key", flags.key, "Its private key.")
      .NotEmpty()
      .Option("--insecure-skip-tls-verify", flags.insecure_skip_tls_verify,
              "Accept any certificate from a server.")
      .Option("--insecure-transport", flags.insecure_transport,
              "If false, use TLS for an endpoint with no scheme.")
      .Option("--user", flags.user, "NAME or NAME:PASSWORD. A missing password is asked for.")
      .Secret()
      .Option("--password", flags.password, "The user's password, if --user holds only a name.")
      .Secret()
      .Option("--auth-jwt-token", flags.auth_jwt_token, "A token to present instead of signing in.")
      .Secret()
      .Option("--dial-timeout", flags.dial_timeout,
              "How long to wait for a connection before signing in or saving a snapshot.")
      .Option("--command-timeout", flags.command_timeout,
              "How long a request may take. By default 5s, but no limit for txn, user, role, "
              "snapshot save and reading leases.")
      .Option("--keepalive-time", flags.keepalive_time,
              "How often to ping: 10s at least, or 0 for never.")
      .Option("--keepalive-timeout", flags.keepalive_timeout,
              "How long to wait for a ping's answer.")
      .Option("--max-request-bytes", flags.max_request_bytes,
              "The largest request to send. 0 is 2 MiB.")
      .Option("--max-recv-bytes", flags.max_recv_bytes, "The largest answer to accept. 0 is 2 GiB.")
      .Option("--debug", flags.debug, "Print the settings, and each attempt, to standard error.");
}

void PrintSettings(const CommandNode& root) {
  for (const Option& option : root.options) {
    const std::string value = option.get();
    std::cerr << VariableOf(option) << '=' << (option.is_secret && !value.empty() ? "***" : value)
              << '\n';
  }
}

absl::Status RunCommandLine(CommandNode& root, const Words& arguments, Invocation& invocation) {
  Parsed parsed{&root};
  if (const absl::Status status = Parse(arguments, parsed, invocation); !status.ok()) {
    return Exit(ExitCode(status),
                absl::StrCat(status.message(), "\nSee ", parsed.command->Path(), " --help."));
  }
  CommandNode& command = *parsed.command;
  if (parsed.wants_help || !command.action) {
    std::cout << HelpText(command);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(ReadEnvironment(command));
  RETURN_IF_ERROR(BindWords(command, invocation.words));
  if (invocation.connection.debug) PrintSettings(root);
  if (std::count(kFormats.begin(), kFormats.end(), invocation.write_out) == 0)
    return Exit(kExitBadValue, "unsupported output format");
  return command.action(invocation);
}

}  // namespace

int Run(int argc, char** argv, const AddCommandsFunction& add_commands) {
  // The default buffer would cost a long list a system call for every 4 KiB.
  static std::array<char, 64 << 10> output_buffer;
  if (isatty(STDOUT_FILENO) == 0)
    (void)setvbuf(stdout, output_buffer.data(), _IOFBF, output_buffer.size());
  Invocation invocation;
  CommandNode tree;
  tree.name = "bulkheadctl";
  tree.help = "The command line for Bulkhead and etcd.";
  Command root(tree);
  root.Option("-w,--write-out", invocation.write_out, "simple, json, table, fields or protobuf.")
      .Choices(kFormats)
      .Option("--hex", invocation.hex, "Print keys, values and ids in hexadecimal.");
  AddConnectionFlags(root, invocation.connection);
  add_commands(root);
  AddHelpCommands(tree);

  absl::Status status =
      RunCommandLine(tree, Words(argv + std::min(argc, 1), argv + argc), invocation);
  if (!std::cout.flush()) status.Update(Exit(kExitOutputFailed, "cannot write the output"));
  if (!status.message().empty()) std::cerr << "Error: " << status.message() << '\n';
  return ExitCode(status);
}

absl::Status RunLine(const Words& words, const AddCommandsFunction& add_commands) {
  CommandNode tree;
  tree.name = "this";
  add_commands(Command(tree));
  Invocation invocation;
  Parsed parsed{&tree};
  RETURN_IF_ERROR(Parse(words, parsed, invocation));
  if (parsed.wants_help || !parsed.command->action) return absl::UnknownError("not a request");
  parsed.command->parent = nullptr;  // For the messages.
  RETURN_IF_ERROR(BindWords(*parsed.command, invocation.words));
  return parsed.command->action(invocation);
}

}  // namespace bulkhead::ctl
