#include "daemons/applier/etcd/conversion.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "daemons/applier/etcd/snap_file.h"
#include "daemons/applier/etcd/wal.h"
#include "proto/bulkhead/peer.pb.h"
#include "shared/base/status.h"
#include "shared/disk/paths.h"
#include "shared/etcd_files/releases.h"

namespace bulkhead::applier {
namespace {

using etcd_files::CheckDigest;
using etcd_files::Member;
using etcd_files::Members;
using etcd_files::ProgressFn;
using etcd_files::Summary;
using offlinepb::LogRecord;

constexpr uint32_t kIdentityVersion = 1;

absl::StatusOr<ImportSource> OpenSource(const std::string& path) {
  auto database = bolt::Reader::Open(path);
  RETURN_IF_ERROR(database.status());
  auto summary = Summary::Read(*database);
  RETURN_IF_ERROR(summary.status());
  return ImportSource{*std::move(database), *std::move(summary), {}};
}

absl::Status WriteMark(uint64_t index, uint64_t term, const Members& members, const LogSink& log) {
  if (index == 0) return absl::OkStatus();
  if (term == 0 || !members.HasVoter()) {
    return absl::DataLossError(
        absl::StrCat("etcd's files give no term or no members at index ", index,
                     "; let etcd catch up with its cluster, and stop it cleanly"));
  }
  LogRecord record;
  record.mutable_mark()->set_index(index);
  record.mutable_mark()->set_term(term);
  record.mutable_mark()->set_payload(members.ToMembership().SerializeAsString());
  return log(record);
}

absl::Status WriteEnd(const LogRecord::HardState& state, const NewCluster& cluster,
                      const LogSink& log) {
  LogRecord record;
  *record.mutable_hard_state() = state;
  RETURN_IF_ERROR(log(record));
  peerpb::Identity identity;
  identity.set_version(kIdentityVersion);
  identity.set_cluster_id(cluster.cluster_id);
  identity.set_member_id(cluster.member_id);
  *identity.mutable_first_membership() = cluster.members.ToMembership();
  identity.set_removed(cluster.members.removed.contains(cluster.member_id));
  for (const auto& [id, member] : cluster.members.current) {
    if (!member.client_urls.empty() && id != cluster.member_id) identity.add_has_run_ids(id);
  }
  record.set_identity(identity.SerializeAsString());
  return log(record);
}

// etcd may have stopped between accepting a snapshot and renaming its database.
absl::StatusOr<ImportSource> OpenDatabaseOf(const StoppedMember& member, const EtcdWal& wal) {
  const std::string path = member.snap_dir + "/db";
  const uint64_t snapshot = wal.snapshot().index();
  auto source = OpenSource(path);
  if (!source.ok() || source->summary.index >= snapshot) return source;
  const std::string received = member.snap_dir + "/" + ReceivedDatabaseName(wal.snapshot());
  if (disk::Exists(received)) source = OpenSource(received);
  if (!source.ok() || source->summary.index >= snapshot) return source;
  return absl::DataLossError(absl::StrCat(path, " ends at index ", source->summary.index,
                                          ", but the log in ", member.wal_dir, " begins after ",
                                          snapshot, "; are they the same member's?"));
}

absl::Status OnV2Keys(const StoppedMember& member, ImportSource& source) {
  if (!member.drop_v2_keys) {
    return absl::FailedPreconditionError(
        "etcd holds keys of the v2 API, which would be lost; move their users to the v3 API, and "
        "then give --v2-deprecation=write-only-drop-data to leave the keys behind");
  }
  const std::string warning = "etcd holds keys of the v2 API, which are not adopted";
  if (std::ranges::count(source.warnings, warning) == 0) source.warnings.push_back(warning);
  return absl::OkStatus();
}

// etcdutl's log has an entry of term 1 for each member, a snapshot at the last, and nothing more.
// The first leader adds an entry.
bool IsFreshlyRestored(const EtcdWal& wal, const Summary& summary) {
  const uint64_t end = wal.last_index();
  return wal.snapshot().term() == 1 && wal.snapshot().index() == end && summary.index == end;
}

// Before 3.6, the members as of the log's snapshot. Nothing if the database's list is the one.
absl::StatusOr<std::optional<Members>> ReadV2Members(const StoppedMember& member,
                                                     const EtcdWal& wal, ImportSource& source) {
  if (!source.summary.storage_version.empty()) return std::nullopt;
  if (wal.snapshot().index() == 0) return Members();
  const std::string path = member.snap_dir + "/" + V2Store::FileName(wal.snapshot());
  if (!disk::Exists(path)) return std::nullopt;
  auto store = V2Store::Read(path);
  RETURN_IF_ERROR(store.status());
  if (store->has_user_keys) RETURN_IF_ERROR(OnV2Keys(member, source));
  return std::move(store->members);
}

// The version of etcd mode in which the member starts, or 0 for none. Members that are swapped at
// once must agree without asking each other, so the files decide wherever they can.
absl::StatusOr<uint32_t> ChooseEtcdMinor(const StoppedMember& member, const EtcdWal& wal,
                                         const Summary& summary) {
  if (member.has_finished_peers) return 0;
  if (IsFreshlyRestored(wal, summary)) return member.peers_minor;
  uint32_t minor = summary.cluster_minor;
  if (minor == 0) {
    RETURN_IF_ERROR(wal.ForEachEntry([&minor](const etcdfilepb::Entry& entry) {
      minor = Translator::MinorSetBy(entry).value_or(minor);
      return absl::OkStatus();
    }));
  }
  return etcd_files::CanShareCluster(minor) ? minor : member.peers_minor;
}

// The new log begins after this entry. A member that is further behind gets the store instead.
absl::StatusOr<uint64_t> ChooseMark(const StoppedMember& member, const EtcdWal& wal,
                                    const Summary& summary) {
  // The members at the mark must be those of the database, so no change may lie between them.
  uint64_t mark = std::max({wal.snapshot().index(), wal.LastChangeUpTo(summary.index),
                            summary.index - std::min(summary.index, member.catchup_entries)});
  RETURN_IF_ERROR(wal.ForEachEntry([&](const etcdfilepb::Entry& entry) {
    if (entry.index() > mark && entry.index() <= summary.index &&
        Translator::IsAmbiguous(entry, summary.cluster_minor)) {
      mark = entry.index();
    }
    return absl::OkStatus();
  }));
  return mark;
}

// Writes the mark and the entries after it. Sets the summary's members to those at its index.
absl::Status WriteEntries(const StoppedMember& member, const EtcdWal& wal, ImportSource& source,
                          const LogSink& log) {
  Summary& summary = source.summary;
  const absl::StatusOr<uint64_t> chosen = ChooseMark(member, wal, summary);
  RETURN_IF_ERROR(chosen.status());
  const uint64_t mark = *chosen;
  const auto v2 = ReadV2Members(member, wal, source);
  RETURN_IF_ERROR(v2.status());
  Members first = summary.index == 0 ? Members() : v2->value_or(summary.members);
  first.etcd_mode = summary.members.etcd_mode;
  Translator translator(member.rules, std::move(first), summary.cluster_minor);
  const auto write_mark = [&] {
    Members members = translator.members();
    for (auto& [id, each] : members.current) {
      const Member& published = summary.members.current[id];
      each.name = published.name;
      each.client_urls = published.client_urls;
    }
    summary.members = std::move(members);
    return WriteMark(mark, wal.TermAt(mark).value_or(0), summary.members, log);
  };
  if (mark == wal.snapshot().index()) RETURN_IF_ERROR(write_mark());
  return wal.ForEachEntry([&](const etcdfilepb::Entry& entry) {
    // etcd 3.6 and later start only without v2 keys, so only older logs need this check.
    if (summary.storage_version.empty() && Translator::WritesV2Key(entry))
      RETURN_IF_ERROR(OnV2Keys(member, source));
    if (entry.index() > mark || (*v2 && entry.type() == etcdfilepb::Entry::CONF_CHANGE)) {
      auto ours = translator.Translate(entry);
      RETURN_IF_ERROR(ours.status());
      LogRecord record;
      *record.mutable_entry() = *std::move(ours);
      if (entry.index() > mark) return log(record);
    }
    return entry.index() == mark ? write_mark() : absl::OkStatus();
  });
}

}  // namespace

absl::StatusOr<ImportSource> ConvertSnapshot(const std::string& path, const NewCluster& cluster,
                                             const LogSink& log) {
  auto source = OpenSource(path);
  RETURN_IF_ERROR(source.status());
  Summary& summary = source->summary;
  summary.index = cluster.members.current.size();
  summary.term = 1;
  summary.members = cluster.members;
  source->is_restored = true;
  RETURN_IF_ERROR(WriteMark(summary.index, summary.term, summary.members, log));
  LogRecord::HardState state;
  state.set_term(summary.term);
  state.set_commit(summary.index);
  RETURN_IF_ERROR(WriteEnd(state, cluster, log));
  return source;
}

absl::StatusOr<bool> MayHoldV2Keys(const std::string& snap_dir, const std::string& wal_dir) {
  const auto wal = EtcdWal::Open(wal_dir, [](uint64_t /*done*/, uint64_t /*total*/) {});
  RETURN_IF_ERROR(wal.status());
  bool found = false;
  if (const std::string path = snap_dir + "/" + V2Store::FileName(wal->snapshot());
      disk::Exists(path)) {
    const auto store = V2Store::Read(path);
    RETURN_IF_ERROR(store.status());
    found = store->has_user_keys;
  }
  RETURN_IF_ERROR(wal->ForEachEntry([&](const etcdfilepb::Entry& entry) {
    found |= Translator::WritesV2Key(entry);
    return absl::OkStatus();
  }));
  return found;
}

absl::StatusOr<ImportSource> ConvertMember(const StoppedMember& member, const LogSink& log,
                                           const ProgressFn& progress) {
  const auto wal = EtcdWal::Open(member.wal_dir, progress);
  RETURN_IF_ERROR(wal.status());
  auto source = OpenDatabaseOf(member, *wal);
  RETURN_IF_ERROR(source.status());
  Summary& summary = source->summary;

  const absl::StatusOr<uint32_t> minor = ChooseEtcdMinor(member, *wal, summary);
  RETURN_IF_ERROR(minor.status());
  if (*minor != 0) {
    summary.members.etcd_mode =
        etcd_files::ModeOf(*minor, member.rules.lease_ttl_min, member.rules.learners_max);
  }
  source->is_restored = *minor == 0 && IsFreshlyRestored(*wal, summary);

  const std::optional<uint64_t> logged_term = wal->TermAt(summary.index);
  uint64_t last_term = summary.term;
  // etcd 3.4 saves no term in its database, and leaves alone one that a later release saved.
  const bool committed = summary.index <= wal->hard_state().commit();
  if (logged_term && (committed || summary.term == 0 || summary.term == *logged_term)) {
    summary.term = *logged_term;
    last_term = wal->TermAt(wal->last_index()).value_or(0);
    RETURN_IF_ERROR(WriteEntries(member, *wal, *source, log));
  } else {
    // etcd applied an entry that others had committed before its own log had it.
    RETURN_IF_ERROR(WriteMark(summary.index, summary.term, summary.members, log));
  }
  // Warn, because a stale copy of the log looks the same as a log that a crash left behind its
  // database.
  if (summary.index > wal->last_index()) {
    source->warnings.push_back(absl::StrCat(
        "etcd's database is at index ", summary.index, ", but its log in ", member.wal_dir,
        " ends at ", wal->last_index(),
        "; a crash can cause a small gap, but if this log is an old copy or lacks its newest file, "
        "the writes and the vote that only the real one holds are not adopted"));
  }

  // Entries are written before the hard state of their term, which a crash may have cost.
  const etcdfilepb::HardState& saved = wal->hard_state();
  LogRecord::HardState state;
  state.set_term(std::max(saved.term(), last_term));
  state.set_vote(state.term() == saved.term() ? saved.vote() : 0);
  state.set_commit(std::max(saved.commit(), summary.index));
  NewCluster cluster{wal->metadata().cluster_id(), wal->metadata().member_id(), summary.members};
  cluster.members.current.try_emplace(
      cluster.member_id, Member{.id = cluster.member_id, .peer_urls = member.peer_urls});
  RETURN_IF_ERROR(WriteEnd(state, cluster, log));
  return source;
}

}  // namespace bulkhead::applier
