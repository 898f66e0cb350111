#include <absl/strings/str_cat.h>

#include <cstdlib>
#include <iostream>
#include <memory>

#include "tools/ctl/cli/output.h"
#include "tools/ctl/cli/run.h"
#include "tools/ctl/client/watches.h"
#include "tools/ctl/commands/commands.h"
#include "tools/ctl/commands/program.h"
#include "tools/ctl/commands/requests.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;
using Words = std::vector<std::string>;

struct Flags {
  bool is_interactive = false;
  bool prefix = false;
  bool prev_kv = false;
  bool progress_notify = false;
  int64_t revision = 0;
};

struct WatchJob {
  pb::WatchCreateRequest request;
  Words program;
};

std::string Variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value == nullptr ? "" : value;
}

absl::StatusOr<WatchJob> ReadWatchJob(const Invocation& call, const Flags& flags) {
  const auto end = call.words.begin() +
                   static_cast<ptrdiff_t>(call.words_before_end.value_or(call.words.size()));
  Words range(call.words.begin(), end);
  WatchJob job{{}, Words(end, call.words.end())};
  if (call.words_before_end && job.program.empty()) return BadArguments("no command follows --");
  if (const std::string key = Variable("ETCDCTL_WATCH_KEY"); !key.empty()) {
    if (!range.empty()) return BadArguments("give KEY or ETCDCTL_WATCH_KEY, not both");
    range = {key, Variable("ETCDCTL_WATCH_RANGE_END")};
    if (range[1].empty()) range.pop_back();
  }
  if (range.empty()) return BadArguments("watch needs a key");
  if (range.size() == 2 && flags.prefix) return BadArguments("RANGE_END cannot go with --prefix");
  job.request.set_key(range[0]);
  if (range.size() == 2) job.request.set_range_end(range[1]);
  if (flags.prefix) SetPrefix(range[0], job.request);
  job.request.set_start_revision(flags.revision);
  job.request.set_prev_kv(flags.prev_kv);
  job.request.set_progress_notify(flags.progress_notify);
  return job;
}

Command AddWatch(Command root, Flags& flags) {
  return root.Add("watch", "Print each change to a key or a range of keys.")
      .Takes("KEY [RANGE_END] [-- COMMAND...]", 0, Command::kAny)
      .Details(
          "COMMAND runs once for each event, with ETCD_WATCH_REVISION, ETCD_WATCH_EVENT_TYPE, "
          "ETCD_WATCH_KEY and ETCD_WATCH_VALUE set. ETCDCTL_WATCH_KEY and ETCDCTL_WATCH_RANGE_END "
          "can stand for the arguments.")
      .Option("-i,--interactive", flags.is_interactive,
              "Read `watch ...` and `progress` lines from standard input.")
      .Option("--prefix", flags.prefix, "Every key that begins with KEY.")
      .Option("--rev", flags.revision, "Start at this revision instead of now.")
      .Option("--prev-kv", flags.prev_kv, "Also print what the key held before.")
      .Option("--progress-notify", flags.progress_notify,
              "Print the revision now and then while nothing changes.");
}

absl::Status ShowUpdate(const Globals& globals, pb::WatchResponse response) {
  if (response.canceled()) {
    std::cerr << "watch was canceled (" << Watches::Reason(response).message() << ")\n";
  } else if (response.events().empty()) {
    std::cout << "progress notify: " << response.header().revision() << '\n';
  }
  const auto simple = [&] {
    for (const mvccpb::Event& event : response.events()) {
      std::cout << mvccpb::Event::EventType_Name(event.type()) << '\n';
      if (event.has_prev_kv()) PrintKeyValue(globals, event.prev_kv());
      PrintKeyValue(globals, event.kv());
    }
  };
  const auto fields = [&] {
    PrintFields(globals, response.header());
    for (const mvccpb::Event& event : response.events()) {
      PrintField("Type", mvccpb::Event::EventType_Name(event.type()));
      if (event.has_prev_kv()) PrintFields(globals, event.prev_kv(), "Prev");
      PrintFields(globals, event.kv(), "");
    }
  };
  const bool was_refused = response.header().cluster_id() == 0;
  const auto json = [&, reason = was_refused ? "" : response.cancel_reason()] {
    const auto item = [](const mvccpb::Event& event) { return Json(event); };
    return absl::StrCat("{\"Header\":", Json(response.header()), ",\"Events\":",
                        response.events().empty() ? "null" : JsonList(response.events(), item),
                        ",\"CompactRevision\":", response.compact_revision(),
                        ",\"Canceled\":", BoolText(response.canceled()),
                        ",\"Created\":false,\"CancelReason\":", JsonString(reason), "}");
  };
  response.clear_watch_id();
  response.clear_cancel_reason();
  return Show(globals, response, {.simple = simple, .fields = fields, .json = json});
}

absl::Status RunForEach(const pb::WatchResponse& response, const Words& program) {
  if (program.empty()) return absl::OkStatus();
  for (const mvccpb::Event& event : response.events()) {
    const absl::Status status = RunProgram(
        program, {absl::StrCat("ETCD_WATCH_REVISION=", response.header().revision()),
                  "ETCD_WATCH_EVENT_TYPE=" + GoQuote(mvccpb::Event::EventType_Name(event.type())),
                  "ETCD_WATCH_KEY=" + GoQuote(event.kv().key()),
                  "ETCD_WATCH_VALUE=" + GoQuote(event.kv().value())});
    if (!status.ok())
      return Exit(kExitError,
                  absl::StrCat("command ", GoQuote(program[0]), ": ", status.message()));
  }
  return absl::OkStatus();
}

class Watcher {
 public:
  Watcher(const Globals& globals, Client& client)
      : globals_(globals), watches_(client, globals.connection.CommandTimeout()) {}

  void Add(const WatchJob& job) {
    watches_.Add(job.request);
    programs_.push_back(job.program);
  }

  absl::Status Run(bool is_interactive) {
    while (true) {
      if (is_interactive && InputIsReady()) RETURN_IF_ERROR(TakeLine());
      const std::optional<Watches::Update> update = watches_.Next();
      if (!update) continue;
      RETURN_IF_ERROR(ShowUpdate(globals_, update->response));
      RETURN_IF_ERROR(RunForEach(update->response, programs_[update->watch]));
      if (update->response.canceled() && !is_interactive)
        return Exit(kExitInterrupted, "watch is canceled by the server");
    }
  }

 private:
  absl::Status TakeLine() {
    const absl::StatusOr<std::string> line = ReadLine();
    if (!line.ok()) {
      return Exit(kExitInvalidInput,
                  absl::StrCat("error reading watch request line: ", line.status().message()));
    }
    const std::optional<Words> words = SplitWords(*line);
    if (!words) return Exit(kExitInvalidInput, "a bad escape in " + *line);
    if (!words->empty() && words->front() == "progress") {
      watches_.RequestProgress();
      return absl::OkStatus();
    }
    Flags flags;
    const absl::Status status = RunLine(*words, [&](Command root) {
      AddWatch(root, flags).Does([&](const Invocation& call) {
        ASSIGN_OR_RETURN(job, ReadWatchJob(call, flags));
        Add(job);
        return absl::OkStatus();
      });
    });
    if (!status.ok()) std::cerr << "Invalid command " << *line << " (" << status.message() << ")\n";
    return absl::OkStatus();
  }

  const Globals& globals_;
  Watches watches_;
  std::vector<Words> programs_;
};

absl::Status Watch(const Invocation& call, const Flags& flags) {
  if (Variable("ETCDCTL_WATCH_KEY").empty() && !Variable("ETCDCTL_WATCH_RANGE_END").empty())
    return BadArguments("ETCDCTL_WATCH_RANGE_END needs ETCDCTL_WATCH_KEY");
  ASSIGN_OR_RETURN(job, flags.is_interactive ? WatchJob() : ReadWatchJob(call, flags));
  ASSIGN_OR_RETURN(client, Client::Open(call.connection));
  Watcher watcher(call, *client);
  if (!flags.is_interactive) watcher.Add(job);
  return watcher.Run(flags.is_interactive);
}

}  // namespace

void AddWatchCommand(Command root) {
  const auto flags = std::make_shared<Flags>();
  AddWatch(root, *flags).Does([flags](const Invocation& call) { return Watch(call, *flags); });
}

}  // namespace bulkhead::ctl
