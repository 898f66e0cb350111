#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <iostream>

#include "proto/etcd/kv.pb.h"
#include "tools/ctl/cli/output.h"
#include "tools/ctl/client/watches.h"
#include "tools/ctl/offline/source.h"
#include "tools/ctl/offline/spool.h"
#include "tools/ctl/recover/recover.h"
#include "tools/ctl/text/progress.h"
#include "tools/ctl/text/user_text.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;
using mvccpb::Event;

struct Flags {
  std::string archive;
  int64_t first_revision = 0;
  bool values = false;
};

// Prints changes in order, each once.
class Printer {
 public:
  Printer(const Globals& globals, const Flags& flags)
      : as_json_(globals.write_out == "json"),
        values_(flags.values),
        next_revision_(flags.first_revision) {}

  bool has_printed() const { return has_printed_; }

  void Print(const Event& event, const std::string& time = "") {
    const mvccpb::KeyValue& kv = event.kv();
    if (kv.mod_revision() < next_revision_) return;
    next_revision_ = kv.mod_revision() + 1;
    const bool is_put = event.type() == Event::PUT;
    const char* change = !is_put ? "delete" : kv.version() == 1 ? "create" : "put";
    if (as_json_) {
      nlohmann::ordered_json line = {{"revision", kv.mod_revision()}, {"change", change}};
      if (!time.empty()) line["time"] = time;
      if (is_put) line["size"] = kv.value().size();
      if (kv.lease() != 0) line["lease"] = LeaseText(kv.lease());
      if (is_put && values_) SetBytes(line, "value", kv.value());
      std::cout << line.dump() << '\n';
    } else {
      constexpr const char* kColumns = "%15s  %-6s %8s  %-16s  %s\n";
      if (!has_printed_)
        std::cout << absl::StrFormat(kColumns, "REVISION", "CHANGE", "SIZE", "LEASE", "TIME");
      std::cout << absl::StrFormat(kColumns, absl::StrCat(kv.mod_revision()), change,
                                   is_put ? HumanBytes(kv.value().size()) : "-",
                                   kv.lease() != 0 ? LeaseText(kv.lease()) : "-",
                                   time.empty() ? "-" : time);
      if (is_put && values_) std::cout << "  " << Printable(kv.value()) << '\n';
    }
    has_printed_ = true;
  }

 private:
  const bool as_json_;
  const bool values_;
  int64_t next_revision_;
  bool has_printed_ = false;
};

// When the archiver first saw each revision. It holds the marks of one file at a time.
class Timeline {
 public:
  explicit Timeline(const archive::Run& run) : next_(run.logs.begin()), end_(run.logs.end()) {}

  // Revisions must ascend. Empty if the time is not known to the second.
  absl::StatusOr<std::string> Find(int64_t revision) {
    for (; next_ != end_ && (marks_.empty() || archive::RevisionOf(marks_.back()) < revision);
         ++next_) {
      if (archive::RevisionOf(next_->summary.last_mark()) < revision) continue;
      marks_ = {next_->summary.first_mark()};
      RETURN_IF_ERROR(next_->ForEach([&](const archivepb::Record& record, uint64_t /*offset*/) {
        if (record.has_mark()) marks_.push_back(record.mark());
        return absl::OkStatus();
      }));
    }
    const auto seen = std::ranges::lower_bound(marks_, revision, {}, archive::RevisionOf);
    if (seen == marks_.begin() || seen == marks_.end() || archive::IsUnseen(seen[-1], *seen))
      return "";
    return archive::TimeText(archive::TimeOf(*seen));
  }

 private:
  std::vector<archive::File>::const_iterator next_;
  const std::vector<archive::File>::const_iterator end_;
  std::vector<archive::Mark> marks_;
};

absl::Status FromArchive(const std::string& key, const Flags& flags, Printer& printer) {
  ASSIGN_OR_RETURN(catalog, archive::Catalog::Read(flags.archive));
  if (!catalog.damage.empty()) Warn(std::string(catalog.damage.front().message()));
  std::optional<int64_t> reached;
  for (const archive::Run& run : catalog.runs) {
    if (run.bases.empty() || archive::RevisionOf(run.last()) < flags.first_revision) continue;
    const archive::File* start = &run.bases.front();
    for (const archive::File& base : run.bases) {
      if (archive::RevisionOf(base.header.mark()) < flags.first_revision) start = &base;
    }
    if (const int64_t first = archive::RevisionOf(run.first()); reached && first > *reached + 1)
      Warn(absl::StrCat("changes from revision ", *reached + 1, " to ", first, " may be missing"));
    reached = archive::RevisionOf(run.last());
    offline::Arguments arguments =
        ArgumentsOf(catalog, {start->name.number, archive::IndexOf(run.last()), *reached});
    arguments.emplace("key", absl::Base64Escape(key));
    ASSIGN_OR_RETURN(file, Export("export-history", arguments));
    Spool events(std::move(file));
    Timeline timeline(run);
    for (Event event; events.Next(event);) {
      ASSIGN_OR_RETURN(time, timeline.Find(event.kv().mod_revision()));
      printer.Print(event, time);
    }
    RETURN_IF_ERROR(events.status());
  }
  return reached ? absl::OkStatus() : catalog.AtRevision(flags.first_revision).status();
}

absl::Status FromCluster(const std::string& key, const Invocation& call, Printer& printer) {
  ASSIGN_OR_RETURN(client, Client::Open(call.connection));
  pb::RangeRequest get;
  get.set_key(key);
  get.set_count_only(true);
  ASSIGN_OR_RETURN(now, client->Ask<pb::RangeResponse>(rpc::kRange, get));
  pb::WatchCreateRequest create;
  create.set_key(key);
  create.set_start_revision(1);
  Watches watches(*client);
  watches.Add(create);
  const Duration patience = 6 * client->target().flags.CommandTimeout();
  for (TimePoint deadline = Clock::now() + patience; Clock::now() < deadline;) {
    // A server answers this only once the watcher has caught up.
    watches.RequestProgress();
    const std::optional<Watches::Update> update = watches.Next();
    if (!update) continue;
    deadline = Clock::now() + patience;
    const pb::WatchResponse& response = update->response;
    if (const int64_t compacted = response.compact_revision(); compacted != 0) {
      std::cerr << "the cluster has compacted the changes before revision " << compacted
                << "; --archive may have them\n";
      get.set_count_only(false);
      get.set_revision(compacted);
      ASSIGN_OR_RETURN(then, client->Ask<pb::RangeResponse>(rpc::kRange, get));
      Event event;
      if (!then.kvs().empty()) *event.mutable_kv() = then.kvs(0);
      if (event.has_kv()) printer.Print(event);
      create.set_start_revision(compacted);
      watches.Add(create);
      continue;
    }
    if (response.canceled()) return Watches::Reason(response);
    for (const Event& event : response.events()) printer.Print(event);
    const int64_t reached = response.events().empty()
                                ? response.header().revision()
                                : response.events().rbegin()->kv().mod_revision();
    if (!response.created() && reached >= now.header().revision()) return absl::OkStatus();
  }
  return absl::DeadlineExceededError("the cluster stopped answering before the history was whole");
}

absl::Status History(const Invocation& call, const Flags& flags) {
  const std::string& key = call.words[0];
  if (key.empty()) return BadArguments("the key is empty");
  if (call.write_out != "simple" && call.write_out != "json")
    return BadArguments("history can write out simple or json");
  Printer printer(call, flags);
  RETURN_IF_ERROR(flags.archive.empty() ? FromCluster(key, call, printer)
                                        : FromArchive(key, flags, printer));
  if (!printer.has_printed()) std::cerr << "no change of " << Printable(key) << " was found\n";
  return absl::OkStatus();
}

}  // namespace

void AddHistoryCommand(Command root) {
  const auto flags = std::make_shared<Flags>();
  root.Add("history", "Show a key's changes, each with its revision.")
      .Takes("KEY", 1, 1)
      .Option(
          "--archive", flags->archive,
          "Read this archive, which has times and ignores compaction. It is unpacked in $TMPDIR.")
      .NotEmpty()
      .Option("--rev", flags->first_revision, "Begin at this revision.")
      .Option("--values", flags->values, "Show values, not only their sizes.")
      .Does([flags](const Invocation& call) { return History(call, *flags); });
}

}  // namespace bulkhead::ctl
