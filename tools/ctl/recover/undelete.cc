#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <iostream>
#include <span>

#include "proto/etcd/cluster.pb.h"
#include "proto/etcd/kv.pb.h"
#include "proto/etcd/lease.pb.h"
#include "shared/api/errors.h"
#include "shared/base/key_range.h"
#include "tools/ctl/cli/output.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/offline/source.h"
#include "tools/ctl/offline/spool.h"
#include "tools/ctl/recover/recover.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/progress.h"
#include "tools/ctl/text/user_text.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;
using mvccpb::KeyValue;

constexpr uint64_t kShownKeysMax = 20;
constexpr size_t kBatchKeysMax = 128;
constexpr size_t kBatchBytesMax = 512 << 10;
constexpr size_t kCachedLeasesMax = 100'000;

struct Flags {
  int64_t revision = 0;
  std::string archive;
  std::string ended_leases = "skip";
  bool yes = false;
  bool other_cluster = false;
  bool dry_run = false;
};

struct Counts {
  uint64_t put_back = 0;
  uint64_t bytes = 0;
  uint64_t leased = 0;    // Of those put back: with the lease that they had.
  uint64_t detached = 0;  // Of those put back: without it, since it has ended.
  uint64_t skipped = 0;   // Their leases have ended.
  uint64_t existing = 0;
};

std::string Keys(uint64_t count) { return absl::StrCat(count, count == 1 ? " key" : " keys"); }

bool Is(const absl::Status& status, const errors::Error& error) {
  return status.message() == error.text;
}

// Reads one view of the keys, in order.
absl::Status Scan(Client& client, const std::string& prefix, int64_t revision, bool keys_only,
                  const std::function<absl::Status(const KeyValue&)>& visit) {
  const KeyRange range = KeyRange::WithPrefix(prefix);
  pb::RangeRequest request;
  request.set_key(prefix.empty() ? std::string(1, '\0') : prefix);
  request.set_range_end(range.end.empty() ? std::string(1, '\0') : range.end);
  request.set_revision(revision);
  request.set_keys_only(keys_only);
  pb::RangeStreamResponse part;
  return client.Call(rpc::kRangeStream.WithoutTimeout(), request, part, {.on_message = [&] {
                       for (const KeyValue& kv : part.range_response().kvs())
                         RETURN_IF_ERROR(visit(kv));
                       return absl::OkStatus();
                     }});
}

class Undeletion {
 public:
  Undeletion(Client& client, std::string prefix, const Flags& flags)
      : client_(client), prefix_(std::move(prefix)), flags_(flags) {}

  // Lists the keys that are to go back, and keeps them.
  absl::Status Plan(Spool& past) {
    KeyValue old;
    bool has_old = past.Next(old);
    const auto plan_below = [&](const std::string* key) {
      for (; has_old && (key == nullptr || old.key() <= *key); has_old = past.Next(old)) {
        if (key != nullptr && old.key() == *key) {
          ++planned_.existing;
        } else {
          RETURN_IF_ERROR(PlanKey(old));
        }
      }
      return past.status();
    };
    RETURN_IF_ERROR(Scan(client_, prefix_, 0, /*keys_only=*/true,
                         [&](const KeyValue& kv) { return plan_below(&kv.key()); }));
    RETURN_IF_ERROR(plan_below(nullptr));
    if (planned_.put_back > kShownKeysMax && !flags_.dry_run)
      std::cout << "  and " << planned_.put_back - kShownKeysMax << " more; --dry-run lists all\n";
    Report(planned_, "will put back");
    done_ = {.skipped = planned_.skipped, .existing = planned_.existing};
    return absl::OkStatus();
  }

  bool has_work() const { return planned_.put_back != 0; }

  absl::Status Run() {
    absl::Status status = PutBackAll();
    Report(done_, "put back");
    if (status.ok()) return status;
    return absl::UnknownError(absl::StrCat(status.message(), "; it is safe to run this again"));
  }

 private:
  bool detaches() const { return flags_.ended_leases == "detach"; }

  absl::StatusOr<bool> IsAlive(int64_t lease) {
    if (const auto known = leases_.find(lease); known != leases_.end()) return known->second;
    pb::LeaseTimeToLiveRequest request;
    request.set_id(lease);
    ASSIGN_OR_RETURN(answer,
                     client_.Ask<pb::LeaseTimeToLiveResponse>(rpc::kLeaseTimeToLive, request));
    if (leases_.size() >= kCachedLeasesMax) leases_.clear();
    return leases_[lease] = answer.ttl() >= 0;
  }

  // A key that is to lose its lease is marked by a version of 0.
  absl::Status PlanKey(KeyValue& kv) {
    if (kv.lease() != 0) {
      ASSIGN_OR_RETURN(is_alive, IsAlive(kv.lease()));
      if (!is_alive && !Detach(kv, planned_)) return absl::OkStatus();
    }
    Count(kv, planned_);
    if (planned_.put_back <= kShownKeysMax || flags_.dry_run)
      std::cout << "  " << Printable(kv.key()) << '\n';
    return plan_.Add(kv);
  }

  // For a key whose lease has ended. Returns false if it is to be skipped.
  bool Detach(KeyValue& kv, Counts& counts) const {
    if (!detaches()) ++counts.skipped;
    kv.clear_lease();
    kv.clear_version();
    return detaches();
  }

  static void Count(const KeyValue& kv, Counts& counts) {
    ++counts.put_back;
    counts.bytes += kv.key().size() + kv.value().size();
    counts.leased += kv.lease() != 0 ? 1 : 0;
    counts.detached += kv.version() == 0 ? 1 : 0;
  }

  absl::Status PutBackAll() {
    ProgressMeter meter(std::chrono::seconds(2));
    std::vector<KeyValue> batch;
    size_t bytes = 0;
    for (KeyValue kv; plan_.Next(kv);) {
      if (batch.size() == kBatchKeysMax || bytes + kv.ByteSizeLong() > kBatchBytesMax) {
        RETURN_IF_ERROR(PutBack(batch));
        batch.clear();
        bytes = 0;
        meter.Show("putting keys back", done_.bytes, planned_.bytes + 1);
      }
      bytes += kv.ByteSizeLong();
      batch.push_back(kv);
    }
    RETURN_IF_ERROR(plan_.status());
    return PutBack(batch);
  }

  // All or none of a batch is written. One that is refused for the sake of some key is halved.
  absl::Status PutBack(std::span<KeyValue> batch) {
    if (batch.empty()) return absl::OkStatus();
    pb::TxnRequest txn;
    for (const KeyValue& kv : batch) {
      pb::Compare& absent = *txn.add_compare();
      absent.set_key(kv.key());
      absent.set_target(pb::Compare::CREATE);
      absent.set_create_revision(0);
      pb::PutRequest& put = *txn.add_success()->mutable_request_put();
      put.set_key(kv.key());
      put.set_value(kv.value());
      put.set_lease(kv.lease());
    }
    const auto answer = client_.Ask<pb::TxnResponse>(rpc::kTxn, txn);
    const absl::Status& status = answer.status();
    if (answer.ok() && answer->succeeded()) {
      for (const KeyValue& kv : batch) Count(kv, done_);
      return status;
    }
    const bool lease_ended = Is(status, errors::kLeaseNotFound);
    if (batch.size() > 1 && (answer.ok() || lease_ended || Is(status, errors::kTooManyOps) ||
                             Is(status, errors::kRequestTooLarge))) {
      RETURN_IF_ERROR(PutBack(batch.first(batch.size() / 2)));
      return PutBack(batch.subspan(batch.size() / 2));
    }
    if (lease_ended) return Detach(batch[0], done_) ? PutBack(batch) : absl::OkStatus();
    if (answer.ok()) ++done_.existing;
    if (answer.ok()) return status;
    return absl::UnknownError(
        absl::StrCat("at ", Printable(batch[0].key()), ": ", status.message()));
  }

  void Report(const Counts& counts, const char* verb) const {
    const auto note = [](uint64_t count, const char* text) {
      if (count != 0) std::cout << Wrap("  ", absl::StrCat(Keys(count), text));
    };
    std::cout << verb << " " << Keys(counts.put_back) << " (" << HumanBytes(counts.bytes)
              << ") as of revision " << flags_.revision << '\n';
    note(counts.leased, ": with the same lease, which is still alive");
    note(counts.detached, ": with no lease, as the old one has ended, and so never to expire");
    note(counts.skipped, ": left out, as the lease has ended; see --ended-leases=detach");
    note(counts.existing, ": left untouched, as a key of that name exists");
    std::cout.flush();
  }

  Client& client_;
  const std::string prefix_;
  const Flags& flags_;
  absl::flat_hash_map<int64_t, bool> leases_;
  Spool plan_;
  Counts planned_;
  Counts done_;
};

absl::StatusOr<Fd> ReadArchive(const std::string& prefix, const Flags& flags,
                               const ConnectionFlags& connection) {
  ASSIGN_OR_RETURN(catalog, archive::Catalog::Read(flags.archive));
  ASSIGN_OR_RETURN(target, Target::Resolve(connection));
  ASSIGN_OR_RETURN(
      list, AskOnce<pb::MemberListResponse>(target, rpc::kMemberList, pb::MemberListRequest()));
  if (catalog.cluster_id != 0 && catalog.cluster_id != list.header().cluster_id() &&
      !flags.other_cluster) {
    return absl::FailedPreconditionError(
        absl::StrCat("the archive is of cluster ", IdText(catalog.cluster_id),
                     ", but this is cluster ", IdText(list.header().cluster_id()),
                     ". If you mean that, as after a restore, give --other-cluster"));
  }
  ASSIGN_OR_RETURN(moment, catalog.AtRevision(flags.revision));
  offline::Arguments arguments = ArgumentsOf(catalog, moment);
  arguments.emplace("prefix", absl::Base64Escape(prefix));
  return Export("export-keys", arguments);
}

absl::Status Confirm() {
  std::cerr << "Go ahead? [y/N] " << std::flush;
  const std::string answer = absl::AsciiStrToLower(
      absl::StripAsciiWhitespace(ReadLine(/*accept_unfinished=*/true).value_or("")));
  if (answer == "y" || answer == "yes") return absl::OkStatus();
  return absl::CancelledError("nothing has been changed; answer y, or give --yes");
}

absl::Status Undelete(const Invocation& call, const Flags& flags) {
  const std::string& prefix = call.words[0];
  if (flags.revision <= 0)
    return BadArguments("--rev must be above 0; `history KEY` helps to find it");
  if (flags.ended_leases != "skip" && flags.ended_leases != "detach")
    return BadArguments("--ended-leases is skip or detach");
  Fd exported;
  if (!flags.archive.empty()) {
    ASSIGN_OR_RETURN(file, ReadArchive(prefix, flags, call.connection));
    exported = std::move(file);
  }
  Spool past(std::move(exported));
  ASSIGN_OR_RETURN(client, Client::Open(call.connection));
  RETURN_IF_ERROR(client->Connect());
  if (flags.archive.empty()) {
    const absl::Status read = Scan(*client, prefix, flags.revision, /*keys_only=*/false,
                                   [&](const KeyValue& kv) { return past.Add(kv); });
    if (Is(read, errors::kCompacted))
      return absl::OutOfRangeError(absl::StrCat(read.message(), "; give --archive"));
    RETURN_IF_ERROR(read);
  }
  Undeletion undeletion(*client, prefix, flags);
  RETURN_IF_ERROR(undeletion.Plan(past));
  if (flags.dry_run || !undeletion.has_work()) return absl::OkStatus();
  if (!flags.yes) RETURN_IF_ERROR(Confirm());
  return undeletion.Run();
}

}  // namespace

void AddUndeleteCommand(Command root) {
  const auto flags = std::make_shared<Flags>();
  root.Add("undelete", "Put back the keys that existed at a revision and are now gone.")
      .Takes("PREFIX", 1, 1)
      .Details("It never overwrites a key, and can be run again. The keys get new revisions.")
      .Required("--rev", flags->revision, "A revision from before they were deleted.")
      .Option("--archive", flags->archive,
              "Read them from this archive, as after a compaction. It is unpacked in $TMPDIR.")
      .NotEmpty()
      .Option("--ended-leases", flags->ended_leases,
              "For a key whose lease has ended: skip it, or detach it and put it back for good.")
      .Choices({"skip", "detach"})
      .Option("--other-cluster", flags->other_cluster, "Accept an archive of another cluster.")
      .Option("--dry-run", flags->dry_run, "List every key, and change nothing.")
      .Option("-y,--yes", flags->yes, "Do not ask first.")
      .Does([flags](const Invocation& call) { return Undelete(call, *flags); });
}

}  // namespace bulkhead::ctl
