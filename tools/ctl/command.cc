#include "tools/ctl/command.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/time/time.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "shared/base/time.h"

namespace bulkhead::ctl {
namespace {

template <typename T>
CLI::Option* Bind(CLI::App& app, const std::string& names, T& value, const std::string& help) {
  return app.add_option(names, value, help)->capture_default_str();
}

CLI::Option* Bind(CLI::App& app, const std::string& names, bool& value, const std::string& help) {
  return app.add_flag(names, value, help);
}

CLI::Option* Bind(CLI::App& app, const std::string& names, Duration& value,
                  const std::string& help) {
  const auto parse = [&value](const CLI::results_t& words) {
    absl::Duration parsed;
    if (!absl::ParseDuration(words.back(), &parsed)) return false;
    value = absl::ToChronoNanoseconds(parsed);
    return true;
  };
  return app.add_option(names, parse, help)
      ->type_name("DURATION")
      ->default_str(absl::FormatDuration(absl::FromChrono(value)));
}

}  // namespace

Command Command::Add(const std::string& name, const std::string& help) {
  const auto known =
      app_->get_subcommands([&](const CLI::App* app) { return app->get_name() == name; });
  app_->require_subcommand(1);
  return {known.empty() ? *app_->add_subcommand(name, help)->require_subcommand(0) : *known.front(),
          *chosen_};
}

template <typename T>
Command& Command::Option(const std::string& names, T& value, const std::string& help) {
  Bind(*app_, names, value, help);
  return *this;
}

template <typename T>
Command& Command::Required(const std::string& names, T& value, const std::string& help) {
  Bind(*app_, names, value, help)->required();
  return *this;
}

#define OPTION_TYPE(T)                                                           \
  template Command& Command::Option(const std::string&, T&, const std::string&); \
  template Command& Command::Required(const std::string&, T&, const std::string&)
OPTION_TYPE(bool);
OPTION_TYPE(std::string);
OPTION_TYPE(int64_t);
OPTION_TYPE(uint64_t);
OPTION_TYPE(Duration);
OPTION_TYPE(std::vector<std::string>);
#undef OPTION_TYPE

void Command::Does(Action action) {
  app_->callback([chosen = chosen_, action = std::move(action)] { *chosen = action; });
}

int Run(int argc, char** argv, const std::function<void(Command root)>& add_commands) {
  CLI::App app("The command line for Bulkhead and etcd.", "bulkheadctl");
  app.fallthrough();
  Globals globals;
  Command::Action chosen;
  Command root(app, chosen);
  root.Option("-w,--write-out", globals.write_out, "simple, json, table, fields or protobuf.");
  globals.connection.AddTo(root);
  for (CLI::Option* option : app.get_options()) {
    if (option == app.get_help_ptr()) continue;
    const std::string name = absl::StrReplaceAll(option->get_single_name(), {{"-", "_"}});
    option->envname("ETCDCTL_" + absl::AsciiStrToUpper(name))->take_last();
  }
  app.get_option("--endpoints")->join(',');
  add_commands(root);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 1;
  }
  const absl::Status status = chosen(globals);
  if (!status.ok()) std::cerr << "Error: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

}  // namespace bulkhead::ctl
