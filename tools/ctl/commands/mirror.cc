#include <atomic>
#include <iostream>
#include <memory>
#include <thread>

#include "tools/ctl/client/watches.h"
#include "tools/ctl/commands/commands.h"
#include "tools/ctl/commands/requests.h"
#include "tools/ctl/text/console.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;

constexpr int64_t kPageKeys = 1000;
constexpr Duration kReportInterval = std::chrono::seconds(30);

struct Flags {
  std::string prefix;
  std::string dest_prefix;
  bool no_dest_prefix = false;
  int64_t revision = 0;
  uint64_t txn_ops_max = 128;
  ConnectionFlags destination;
};

class Mirror {
 public:
  Mirror(const Flags& flags, Client& source, Client& destination)
      : flags_(flags), source_(source), destination_(destination) {}

  // Returns only on failure.
  absl::Status Run() {
    const std::jthread reporter([this](const std::stop_token& stop) {
      while (SleepUntil(Clock::now() + kReportInterval, [&] { return stop.stop_requested(); }))
        std::cout << copied_ << '\n' << std::flush;
    });
    pb::WatchCreateRequest request;
    SetPrefix(flags_.prefix, request);
    request.set_start_revision(flags_.revision);
    // Keeps the revision to resume from ahead of compaction while the prefix is quiet.
    request.set_progress_notify(true);
    if (flags_.revision <= 1) {
      ASSIGN_OR_RETURN(revision, CopyKeys());
      request.set_start_revision(revision + 1);
    }
    Watches watches(source_);
    watches.Add(request);
    while (true) {
      if (const auto update = watches.Next()) RETURN_IF_ERROR(CopyEvents(update->response));
    }
  }

 private:
  std::string Renamed(const std::string& key) const {
    if (flags_.dest_prefix.empty() && !flags_.no_dest_prefix) return key;
    return flags_.dest_prefix + key.substr(flags_.prefix.size());
  }

  void Fill(const mvccpb::KeyValue& kv, pb::PutRequest& put) const {
    put.set_key(Renamed(kv.key()));
    put.set_value(kv.value());
  }

  // Returns the revision that was copied.
  absl::StatusOr<int64_t> CopyKeys() {
    pb::RangeRequest range;
    SetPrefix(flags_.prefix, range);
    range.set_limit(kPageKeys);
    while (true) {
      ASSIGN_OR_RETURN(page, source_.Ask<pb::RangeResponse>(rpc::kRange.WithoutTimeout(), range));
      if (range.revision() == 0) range.set_revision(page.header().revision());
      for (const mvccpb::KeyValue& kv : page.kvs()) {
        pb::PutRequest put;
        Fill(kv, put);
        RETURN_IF_ERROR(
            destination_.Ask<pb::PutResponse>(rpc::kPut.WithoutTimeout(), put).status());
        ++copied_;
      }
      if (!page.more() || page.kvs().empty()) return range.revision();
      range.set_key(page.kvs().rbegin()->key() + '\0');
    }
  }

  // Each revision is one transaction, unless it has too many changes for that.
  absl::Status CopyEvents(const pb::WatchResponse& response) {
    if (response.canceled()) return Watches::Reason(response);
    pb::TxnRequest txn;
    for (int i = 0; i < response.events_size(); ++i) {
      const mvccpb::KeyValue& kv = response.events(i).kv();
      if (response.events(i).type() == mvccpb::Event::PUT) {
        Fill(kv, *txn.add_success()->mutable_request_put());
      } else {
        txn.add_success()->mutable_request_delete_range()->set_key(Renamed(kv.key()));
      }
      if (i + 1 == response.events_size() ||
          response.events(i + 1).kv().mod_revision() != kv.mod_revision() ||
          static_cast<uint64_t>(txn.success_size()) == flags_.txn_ops_max) {
        RETURN_IF_ERROR(destination_.Ask<pb::TxnResponse>(rpc::kTxn, txn).status());
        copied_ += txn.success_size();
        txn.Clear();
      }
    }
    return absl::OkStatus();
  }

  const Flags& flags_;
  Client& source_;
  Client& destination_;
  std::atomic<int64_t> copied_ = 0;
};

absl::Status MakeMirror(const Invocation& call, const Flags& flags) {
  if (flags.no_dest_prefix && !flags.dest_prefix.empty())
    return BadArguments("give --dest-prefix or --no-dest-prefix, not both");
  ConnectionFlags dest_flags = flags.destination;
  const ConnectionFlags& source_flags = call.connection;
  dest_flags.is_destination = true;
  dest_flags.endpoints = call.words;
  dest_flags.dial_timeout = source_flags.dial_timeout;
  dest_flags.command_timeout = source_flags.command_timeout;
  dest_flags.keepalive_time = source_flags.keepalive_time;
  dest_flags.keepalive_timeout = source_flags.keepalive_timeout;
  dest_flags.max_request_bytes = source_flags.max_request_bytes;
  dest_flags.max_recv_bytes = source_flags.max_recv_bytes;
  dest_flags.debug = source_flags.debug;
  ASSIGN_OR_RETURN(destination, Client::Open(dest_flags));
  ASSIGN_OR_RETURN(source, Client::Open(source_flags));
  return Mirror(flags, *source, *destination).Run();
}

}  // namespace

void AddMirrorCommand(Command root) {
  const auto flags = std::make_shared<Flags>();
  ConnectionFlags& destination = flags->destination;
  root.Add("make-mirror", "Copy keys to another cluster, and keep copying their changes.")
      .Takes("DESTINATION", 1, 1)
      .Details("Leases are not copied. Every 30 seconds it prints how many changes it has made.")
      .Option("--prefix", flags->prefix, "Only the keys that begin with this.")
      .Option("--dest-prefix", flags->dest_prefix, "Put this in place of --prefix.")
      .Option("--no-dest-prefix", flags->no_dest_prefix, "Take --prefix off the keys.")
      .Option("--rev", flags->revision, "Copy only the changes from this revision on.")
      .Option("--max-txn-ops", flags->txn_ops_max, "The most changes in one transaction.")
      .Option("--dest-cacert", destination.cacert, "As --cacert, for the destination.")
      .Option("--dest-cert", destination.cert, "As --cert, for the destination.")
      .Option("--dest-key", destination.key, "As --key, for the destination.")
      .Option("--dest-insecure-transport", destination.insecure_transport,
              "As --insecure-transport, for the destination.")
      .Option("--dest-user", destination.user, "As --user, for the destination.")
      .Option("--dest-password", destination.password, "As --password, for the destination.")
      .Does([flags](const Invocation& call) { return MakeMirror(call, *flags); });
}

}  // namespace bulkhead::ctl
