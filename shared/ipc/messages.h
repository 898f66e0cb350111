#pragma once

#include <cstdint>

#include "shared/ipc/port.h"

// Every message between the daemons of a member: a fixed header, and a payload where one is named.
// Flags are 64 bits wide so that no header has padding.
namespace bulkhead::ipc {

enum class Type : uint16_t {
  kRole = 1,
  kPropose = 2,
  kResult = 3,
  kLinearRead = 4,
  kLeaderCall = 5,
  kAdmin = 6,
  kEntry = 7,

  kLogState = 20,
  kSaveIdentity = 21,
  kSaveHardState = 22,
  kSaveMark = 23,
  kSync = 24,
  kSynced = 25,
  kReadLog = 26,
  kReadLogDone = 27,

  kStoreState = 40,
  kReplayTo = 41,
  kApplyProgress = 42,
  kRoutedQuery = 43,
  kRoutedResult = 44,
  kSnapshotOpen = 45,
  kSnapshotOpened = 46,
  kSnapshotPull = 47,
  kSnapshotChunk = 48,
  kSnapshotClose = 49,
  kInstallBegin = 50,
  kInstallChunk = 51,
  kInstallProgress = 52,
  kInstallAbort = 53,
  kNote = 60,
  kDowngraded = 61,
  kDiverged = 62,
  kMembers = 63,
  kWatched = 64,

  kHello = 70,
  kStoreStatus = 71,
  kLocalQuery = 72,
  kCredit = 73,
  kCancel = 74,
  kWatchSync = 75,
  kWatchMark = 76,
  kEvents = 77,
  kFollowRights = 78,
  kReadRights = 79,
  kWaiterKey = 80,
  kWaiterKeyDone = 81,
  kMeasureLoad = 82,
  kLoadReport = 83,
};

// ---- Between Raft and both the front ends and the applier ----

// From Raft, before anything else once it knows who it is, and whenever a field other than `commit`
// changes.
struct Role {
  static constexpr Type kType = Type::kRole;
  uint64_t cluster_id;
  uint64_t member_id;
  uint64_t term;
  uint64_t leader;  // 0 while none is known.
  uint64_t is_learner;
  uint64_t commit;
  uint64_t voters;      // How many the cluster has. Release 0.1.0 sends 0.
  uint64_t etcd_minor;  // 0 outside etcd mode.
};

// To Raft. Payload: an InternalRaftRequest.
//
// It becomes at most one entry, and only one of `term`; otherwise it is dropped in silence. So a
// proposer that sees a later term applied, and has missed no result, knows that its proposal is
// lost and may send it again. The applier's proposals are never forwarded. Raft sends a Result only
// to refuse for good, as with "too many requests".
struct Propose {
  static constexpr Type kType = Type::kPropose;
  uint64_t request;
  uint64_t term;
};

// To a front end, from the applier or Raft. One for a request that is no longer awaited is ignored.
struct Result {
  static constexpr Type kType = Type::kResult;
  enum Kind : uint32_t {
    // Payload: the whole response, or a stream's last message. Ends the request.
    kResponse,
    // Payload: the text of the error `code`. Ends the request, even after parts.
    kError,
    // The proposal took effect, but its response comes later.
    kApplied,
    // Payload: one message of a stream. More follow, once the front end sends a Credit.
    kMessage,
    // Payload: the next bytes of a response that has `size` in all. More follow after a Credit,
    // unless these complete it.
    kPart,
    // A query has arrived, and its answer may take long. It is still safe to repeat.
    kUnderWay,
  };
  uint64_t request;
  Kind kind;
  uint32_t code;
  uint64_t size;
  int64_t revision;  // The store's, when it answered. Raft sends 0.
};

// Front end to Raft. Payload: a Query.
//
// Raft holds it, across changes of leader, until a ReadIndex round that began after its arrival has
// ended and the entries up to that index are on their way to the applier. Then it follows them as a
// RoutedQuery. Raft drops it after the request timeout.
struct LinearRead {
  static constexpr Type kType = Type::kLinearRead;
  uint64_t request;
  uint64_t urgent;  // A probe, which waits behind no other reads.
};

// Front end to Raft. Payload: a Query.
//
// It goes to the leader, which treats it as a LinearRead for its own applier within one term. The
// answer comes back through both Raft processes as a Result. It may be dropped at any step, and the
// front end sends it again.
struct LeaderCall {
  static constexpr Type kType = Type::kLeaderCall;
  uint64_t request;
};

// Front end to Raft. Payload: an Admin. A membership change is bound to `term` as Propose is.
struct Admin {
  static constexpr Type kType = Type::kAdmin;
  uint64_t request;
  uint64_t term;
};

enum class EntryKind : uint64_t {
  kNormal = 0,      // An InternalRaftRequest, or empty for a new leader's first entry.
  kMembership = 1,  // A MembershipChange.
};

// Payload: the entry's.
// - Raft to the WAL writer: append it, first dropping any entries from this index on.
// - The WAL writer to Raft: part of the answer to ReadLog.
// - Raft to the applier: it is committed, and is the next to apply.
struct Entry {
  static constexpr Type kType = Type::kEntry;
  uint64_t index;
  uint64_t term;
  EntryKind kind;
  uint64_t commit;  // To the applier: Raft's commit index.
};

// ---- Between Raft and the WAL writer ----
// The writer carries out messages in order, and after a crash some prefix of them has taken effect.

// The writer's first message to each Raft process. Payload: a LogState, all of which is synced.
// Raft sends nothing before it.
struct LogState {
  static constexpr Type kType = Type::kLogState;
};

// Payload: bytes that the log keeps for good, until the next SaveIdentity.
struct SaveIdentity {
  static constexpr Type kType = Type::kSaveIdentity;
};

struct SaveHardState {
  static constexpr Type kType = Type::kSaveHardState;
  uint64_t term;
  uint64_t vote;
  uint64_t commit;
};

// Entries up to `index` are no longer needed. Payload: bytes that the log keeps with the mark.
struct SaveMark {
  static constexpr Type kType = Type::kSaveMark;
  uint64_t index;
  uint64_t term;
  uint64_t reset;  // Drop the entries after `index` too.
};

// Asks for a Synced once all that came before is durable. Nothing is written or synced just for a
// message that has no Sync after it, unless buffers fill or the writer stops.
struct Sync {
  static constexpr Type kType = Type::kSync;
  uint64_t sequence;  // Ascending.
};

// Answers every Sync up to `sequence`.
struct Synced {
  static constexpr Type kType = Type::kSynced;
  uint64_t sequence;
  uint64_t session;  // The writer's.
  uint64_t last_index;
  uint64_t last_term;
};

// Answered by consecutive Entry messages from `first`, up to `last` or just past `bytes_max`, and
// then a ReadLogDone. There are none if the log does not hold `first`.
struct ReadLog {
  static constexpr Type kType = Type::kReadLog;
  uint64_t request;
  uint64_t first;
  uint64_t last;
  uint64_t bytes_max;
};

struct ReadLogDone {
  static constexpr Type kType = Type::kReadLogDone;
  uint64_t request;
};

// ---- Between Raft and the applier ----

// The applier's first message to each Raft process, and its last word on an installed snapshot.
// Raft goes on from the entry after `applied_index`, and resets a log that lacks that entry. The
// applier flushes first, so all of this is durable. Payload: the Membership at that index, or
// nothing for an empty store.
struct StoreState {
  static constexpr Type kType = Type::kStoreState;
  uint64_t applied_index;
  uint64_t applied_term;
  uint64_t transfer;  // The snapshot that was installed, or 0.
  // The last entry that any applier has applied since the member started. It is committed, though
  // neither the store nor the log's files may say so yet.
  uint64_t served_index;
  uint64_t served_term;
  uint64_t store_format;  // The newest format of snapshot that it takes. 0 stands for 1.
  // The store is damaged, and the other fields say nothing. Raft goes on without a state machine,
  // and sends this applier only roles and notes.
  uint64_t withheld;
};

// Raft's answer to the first StoreState. A newly started applier serves no query until it has
// applied `index`.
struct ReplayTo {
  static constexpr Type kType = Type::kReplayTo;
  uint64_t index;
};

// To Raft after each batch (quietly, while the applier keeps up) and each flush. The log is cut
// only below `flushed_index`.
struct ApplyProgress {
  static constexpr Type kType = Type::kApplyProgress;
  uint64_t applied_index;
  uint64_t flushed_index;
  // Rises with each slice of an entry that takes many, to show that the applier is not stuck.
  uint64_t slices;
};

// Raft to the applier. Payload: a Query.
struct RoutedQuery {
  static constexpr Type kType = Type::kRoutedQuery;
  uint64_t session;
  uint64_t request;
  // 0 for a linearizable read, which is answered straight to the front end `session`. For a leader
  // call, the member that asked; the answer is a RoutedResult.
  uint64_t caller;
  // For a leader call, the term in which this member's leadership was confirmed. The applier drops
  // it unless it leads in that term.
  uint64_t term;
};

// An etcd leader checks no permission. So a call for one first goes to this member's applier, with
// this for its term. If the caller may make the call, it comes back with this for its code.
inline constexpr uint64_t kCheckOnly = UINT64_MAX;

// The applier to Raft. Payload: the response if `code` is 0, or else the error's text.
struct RoutedResult {
  static constexpr Type kType = Type::kRoutedResult;
  uint64_t session;
  uint64_t request;
  uint64_t caller;
  uint64_t code;
};

// Sending a snapshot: Raft opens a view of the store, pulls it chunk by chunk (a few pulls may be
// outstanding), and always closes it. Raft chooses `transfer`, which is never 0.
struct SnapshotOpen {
  static constexpr Type kType = Type::kSnapshotOpen;
  uint64_t transfer;
};

// Payload: the Membership at `index`.
struct SnapshotOpened {
  static constexpr Type kType = Type::kSnapshotOpened;
  uint64_t transfer;
  uint64_t index;
  uint64_t term;
};

// Answered by one SnapshotChunk; ignored after the last.
struct SnapshotPull {
  static constexpr Type kType = Type::kSnapshotPull;
  uint64_t transfer;
  uint64_t store_format;  // The receiver's, as in StoreState.
};

// The store format of an etcd member. The first chunk that is not empty is the tag and an
// etcdfilepb.RaftSnapshot, and the others are etcd's database.
inline constexpr uint64_t kEtcdStoreFormat = 1000;
inline constexpr std::string_view kEtcdSnapshotTag = "etcd snapshot\n";

// Payload: about 1 MiB (more only for one large record) in the applier's own versioned and
// checksummed format.
struct SnapshotChunk {
  static constexpr Type kType = Type::kSnapshotChunk;
  uint64_t transfer;
  uint64_t last;
  uint64_t failed;
};

struct SnapshotClose {
  static constexpr Type kType = Type::kSnapshotClose;
  uint64_t transfer;
};

// Receiving a snapshot. The applier stages it beside its store and goes on serving. A new one
// replaces one that is unfinished.
struct InstallBegin {
  static constexpr Type kType = Type::kInstallBegin;
  uint64_t transfer;
  uint64_t index;
  uint64_t term;
};

// Payload: a SnapshotChunk's. Each is answered by InstallProgress, except a last one that succeeds:
// the applier switches to the new store atomically (unless its own is already that far) and answers
// with StoreState. Entries that it has already are skipped, should any still arrive.
struct InstallChunk {
  static constexpr Type kType = Type::kInstallChunk;
  uint64_t transfer;
  uint64_t last;
};

struct InstallProgress {
  static constexpr Type kType = Type::kInstallProgress;
  uint64_t transfer;
  uint64_t chunks;  // Staged so far.
  uint64_t failed;  // The staged files are gone and the transfer is over.
};

// Too late once the last chunk is sent: StoreState may still follow.
struct InstallAbort {
  static constexpr Type kType = Type::kInstallAbort;
  uint64_t transfer;
};

// From the applier, for that of `member`; to the applier, from it. Payload: a notepb.Note. It may
// be dropped at any step.
struct Note {
  static constexpr Type kType = Type::kNote;
  uint64_t member;
};

// To Raft, for /version on the peer port, after the first StoreState and each change.
struct Downgraded {
  static constexpr Type kType = Type::kDowngraded;
  uint64_t downgraded;
};

// To Raft, after the first StoreState and each change. A member whose data differs from the
// majority's gives up leadership, and leads again only if no other member can.
struct Diverged {
  static constexpr Type kType = Type::kDiverged;
  uint64_t diverged;
};

// To Raft, for /members on the peer port, after the first StoreState and each change. Payload: a
// MemberListResponse.
struct Members {
  static constexpr Type kType = Type::kMembers;
  uint64_t reserved;
};

// To Raft, quietly, after the first StoreState and each change. While a client watches through this
// member, the leader tells the member of each commit at once.
struct Watched {
  static constexpr Type kType = Type::kWatched;
  uint64_t watched;
};

// ---- Between a front end and the applier ----
// The applier answers an entry whose Origin names this member and an attached session, and counts
// on Origin.request being the Result's `request`.

// A front end's first message to each applier, which serves none of that session's queries and
// WatchSyncs before its store has reached `revision_seen`.
struct Hello {
  static constexpr Type kType = Type::kHello;
  int64_t revision_seen;
};

// The applier's first message to each front end, and again after each change: in order with
// results, and quietly if only `db_size` grew.
struct StoreStatus {
  static constexpr Type kType = Type::kStoreStatus;
  // Of the last entry applied. Every earlier entry's Result has been sent, except as `epoch` says.
  uint64_t applied_term;
  // Changes when results may have been skipped: a snapshot was installed, or this front end's
  // backlog passed its bound.
  uint64_t epoch;
  uint64_t db_size;  // Logical bytes, for the quota.
  uint64_t no_space_alarm;
  uint64_t corrupt_alarm;
  uint64_t downgraded;
  enum class Auth : uint64_t {
    kOff,
    kOn,
    kUnknown,  // The applier is still replaying the log.
  } auth;
  uint64_t newest_token;  // The index of the newest simple token that is alive, or 0.
  uint64_t diverged;      // The store is wrong, damaged or being rebuilt, so it serves no client.
};

// A query that needs no ReadIndex round. Payload: a Query.
struct LocalQuery {
  static constexpr Type kType = Type::kLocalQuery;
  uint64_t request;
};

// The client has room for the next kMessage or kPart.
struct Credit {
  static constexpr Type kType = Type::kCredit;
  uint64_t request;
};

// Nobody wants the rest of a result. Also sent for each kMessage or kPart that is not awaited.
struct Cancel {
  static constexpr Type kType = Type::kCancel;
  uint64_t request;
};

// Turns Events on or off for this front end. Answered by a WatchMark.
struct WatchSync {
  static constexpr Type kType = Type::kWatchSync;
  uint64_t token;
  uint64_t wants_events;
  // The front end has no gap left to read, and is at this revision. 0 while it has one.
  int64_t caught_up_to;
};

// The store is at `revision`, and any later Events are above it. The applier may skip Events when a
// front end is slow or a snapshot is installed; once it can, it then sends a mark with token 0.
// Revisions are consecutive, so the front end sees what it missed and reads that as History.
struct WatchMark {
  static constexpr Type kType = Type::kWatchMark;
  uint64_t token;
  int64_t revision;
  int64_t compact_revision;
};

// Payload: the events (see events.h) of these whole revisions, with prev_kv.
struct Events {
  static constexpr Type kType = Type::kEvents;
  int64_t first_revision;
  int64_t last_revision;
};

// Payload: a user's name, or nothing for callers who name no user. Turns ReadRights on or off for
// that user. The first precedes the answer to any later WatchSync or query.
struct FollowRights {
  static constexpr Type kType = Type::kFollowRights;
  uint64_t follow;
};

// Payload: an ipcpb.ReadRights. Sent when they change, ahead of every later event, live or past.
struct ReadRights {
  static constexpr Type kType = Type::kReadRights;
  uint64_t after_gap;  // Changes may have been skipped, as by a restart or a snapshot.
};

// The key of a Lock or Campaign call that has not been granted. Payload: the lock's name.
// - To the applier: keep this, in place of any other with this `id`.
// - To a front end: the front end that sent this has gone, so remove the key.
struct WaiterKey {
  static constexpr Type kType = Type::kWaiterKey;
  uint64_t id;
  int64_t lease;
  int64_t given_up_at;  // The key's mod_revision if its call has given up, or else 0.
};

struct WaiterKeyDone {
  static constexpr Type kType = Type::kWaiterKeyDone;
  uint64_t id;
};

// From the applier, which gathers the load of all front ends. Payload: an operationspb.LoadRequest.
struct MeasureLoad {
  static constexpr Type kType = Type::kMeasureLoad;
  uint64_t survey;
};

// Payload: an operationspb.LoadResponse.
struct LoadReport {
  static constexpr Type kType = Type::kLoadReport;
  uint64_t survey;
};

}  // namespace bulkhead::ipc
