#include "daemons/raft/etcd/translator.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "proto/bulkhead/ipc.pb.h"
#include "shared/api/parse.h"
#include "shared/base/log.h"
#include "shared/etcd_files/entries.h"

namespace bulkhead::raft::etcd {
namespace {

constexpr std::string_view kTransferContext = "CampaignTransfer";

RaftMessage Make(RaftMessage::Type type, Term term, const EntryId& entry = {}) {
  RaftMessage message;
  message.set_type(type);
  message.set_term(Raw(term));
  message.set_index(Raw(entry.index));
  message.set_log_term(Raw(entry.term));
  return message;
}

EntryId EntryOf(const RaftMessage& message) {
  return {Index{message.index()}, Term{message.log_term()}};
}

}  // namespace

Translator::Translator(const Log& log, logpb::EtcdMode mode, uint64_t incarnation, Deliver deliver,
                       Transmit transmit)
    : log_(log),
      mode_(std::move(mode)),
      incarnation_(incarnation),
      deliver_(std::move(deliver)),
      transmit_(std::move(transmit)),
      last_read_(incarnation << 32) {}

// ---- From etcd ----

void Translator::Receive(const RaftMessage& message) {
  const Term term{message.term()};
  const Index index{message.index()};
  switch (message.type()) {
    case RaftMessage::PRE_VOTE:
      return deliver_(PreVoteRequest{term, EntryOf(message)});
    case RaftMessage::PRE_VOTE_RESPONSE:
      return deliver_(PreVoteResponse{term, !message.reject()});
    case RaftMessage::VOTE:
      return deliver_(VoteRequest{term, EntryOf(message), message.context() == kTransferContext});
    case RaftMessage::VOTE_RESPONSE:
      return deliver_(VoteResponse{term, !message.reject()});
    case RaftMessage::TIMEOUT_NOW:
      return deliver_(TimeoutNow{term});
    case RaftMessage::APPEND:
      return OnAppend(message);
    case RaftMessage::APPEND_RESPONSE:
      if (!message.reject()) return deliver_(AppendAccepted{term, {index, index}});
      return deliver_(
          AppendRejected{term, index, {Index{message.reject_hint()}, Term{message.log_term()}}});
    case RaftMessage::HEARTBEAT:
      return OnHeartbeat(message);
    case RaftMessage::HEARTBEAT_RESPONSE:
      return deliver_(
          HeartbeatResponse{.term = term, .read_round = DecodeNumber(message.context())});
    case RaftMessage::PROPOSAL:
      return OnProposal(message);
    case RaftMessage::READ_INDEX:
      return OnRead(message);
    case RaftMessage::READ_INDEX_RESPONSE:
      if (message.entries().empty()) return;
      return deliver_(ReadIndexResponse{.term = term,
                                        .grant = {DecodeNumber(message.entries(0).data()), index}});
    default:
      return;
  }
}

// What a change of membership does depends on the members before it. Those are our log's for as far
// as it equals the leader's. If it does not even hold `previous`, the append is rejected unread.
void Translator::OnAppend(const RaftMessage& message) {
  const auto holds = [this](const EntryId& id) {
    return id.index < log_.snapshot_index() || log_.Contains(id);
  };
  const EntryId previous = EntryOf(message);
  const bool is_rejected = !holds(previous);
  std::optional<etcd_files::Members> members;  // From the first entry that is new to us.
  EntryRun entries;
  Index index = previous.index;
  for (const etcdfilepb::Entry& entry : message.entries()) {
    const Term term{entry.term()};
    if (is_rejected || entry.index() != Raw(++index)) break;
    if (!members && holds({index, term})) {
      entries.Add({.term = term});
      continue;
    }
    if (!members) {
      members = etcd_files::Members::From(
          log_.MembershipAt(std::max(index - 1, log_.snapshot_index())).proto());
      members->etcd_mode = mode_;
    }
    const absl::StatusOr<etcd_files::OurEntry> ours = etcd_files::FromEtcd(entry, *members);
    if (!ours.ok()) {
      log::Error("cannot take an entry from etcd",
                 {{"index", Raw(index)}, {"error", ours.status()}});
      break;
    }
    entries.Add(
        {term, ours->is_membership ? EntryKind::kMembership : EntryKind::kNormal, ours->payload});
  }
  // etcd waits for an answer to each append, even to one that brings nothing new.
  deliver_(AppendRequest{
      .term = Term{message.term()},
      .previous = previous,
      .commit = Index{message.commit()},
      .entries = entries.empty() ? "" : entries.Read(entries.first(), entries.last()).bytes,
      .is_probe = !members});
}

// etcd names no commit index beyond what we have acknowledged, so our log equals its own up to
// there.
void Translator::OnHeartbeat(const RaftMessage& message) {
  const Index commit{message.commit()};
  heartbeat_context_ = message.context();
  deliver_(Heartbeat{.term = Term{message.term()},
                     .acknowledged = log_.IdAt(commit),
                     .commit = commit,
                     .read_round = 1});
  heartbeat_context_.clear();
}

void Translator::OnProposal(const RaftMessage& message) {
  for (const etcdfilepb::Entry& entry : message.entries()) {
    if (entry.type() == etcdfilepb::Entry::CONF_CHANGE) {
      ipcpb::Admin admin;
      admin.mutable_change_membership()->set_etcd_change(entry.data());
      Propose(EntryKind::kMembership, 0, admin.SerializeAsString());
      continue;
    }
    etcd_files::Members unused{.etcd_mode = mode_};
    if (const auto ours = etcd_files::FromEtcd(entry, unused); ours.ok())
      Propose(EntryKind::kNormal, 0, ours->payload);
  }
}

void Translator::Propose(EntryKind kind, uint64_t request, std::string_view payload) {
  deliver_(ForwardedProposal{log_.term(), kind, kEtcdSession, request, incarnation_, ++proposals_,
                             payload});
}

// It has no term and may have been passed on, so it shows nothing of its sender's term.
void Translator::OnRead(const RaftMessage& message) {
  if (message.entries().empty()) return;
  if (std::exchange(read_term_, log_.term()) != log_.term()) reads_.clear();
  if (reads_.size() == kWaitingReadsMax) reads_.pop_front();
  reads_.push_back({++last_read_, message.entries(0).data().substr(0, sizeof(uint64_t))});
  deliver_(ReadIndexRequest{.term = log_.term(), .id = last_read_, .shows_term = false});
}

// ---- To etcd ----

void Translator::Send(const PeerMessage& message) {
  std::visit([this](const auto& each) { Translate(each); }, message);
}

void Translator::Translate(const PreVoteRequest& request) {
  RaftMessage message = Make(RaftMessage::PRE_VOTE, request.term, request.last_entry);
  transmit_(message);
}

void Translator::Translate(const PreVoteResponse& response) {
  RaftMessage message = Make(RaftMessage::PRE_VOTE_RESPONSE, response.term);
  message.set_reject(!response.granted);
  transmit_(message);
}

void Translator::Translate(const VoteRequest& request) {
  RaftMessage message = Make(RaftMessage::VOTE, request.term, request.last_entry);
  if (request.is_transfer) message.set_context(std::string(kTransferContext));
  transmit_(message);
}

void Translator::Translate(const VoteResponse& response) {
  RaftMessage message = Make(RaftMessage::VOTE_RESPONSE, response.term);
  message.set_reject(!response.granted);
  transmit_(message);
}

void Translator::Translate(const TimeoutNow& request) {
  RaftMessage message = Make(RaftMessage::TIMEOUT_NOW, request.term);
  transmit_(message);
}

// The id is random, as etcd needs: it takes a context that it has seen for a repeat.
void Translator::Translate(const ReadIndexRequest& request) {
  RaftMessage message = Make(RaftMessage::READ_INDEX, Term{0});
  message.add_entries()->set_data(EncodeNumber(request.id));
  transmit_(message);
}

// A grant covers every earlier request too, and etcd waits for an answer to each.
void Translator::Translate(const ReadIndexResponse& response) {
  Translate(CommitNotice{response.term, response.commit});
  for (; !reads_.empty() && reads_.front().id <= response.grant.id; reads_.pop_front()) {
    RaftMessage message =
        Make(RaftMessage::READ_INDEX_RESPONSE, response.term, {response.grant.index});
    message.add_entries()->set_data(reads_.front().context);
    transmit_(message);
  }
}

void Translator::Translate(const AppendRequest& request) {
  RaftMessage message = Make(RaftMessage::APPEND, request.term, request.previous);
  message.set_commit(Raw(request.commit));
  EntryId end = request.previous;
  Entry ours;
  for (std::string_view rest = request.entries; !rest.empty() && TakeEntry(rest, ours);) {
    etcdfilepb::Entry& entry = *message.add_entries();
    if (!etcd_files::ToEtcd(ours.kind == EntryKind::kMembership, ours.payload, entry)) {
      message.mutable_entries()->RemoveLast();  // The migration is over.
      break;
    }
    end = {end.index + 1, ours.term};
    entry.set_index(Raw(end.index));
    entry.set_term(Raw(end.term));
  }
  append_term_ = request.term;
  append_end_ = end;
  append_commit_ = request.commit;
  transmit_(message);
}

void Translator::Translate(const AppendAccepted& response) {
  RaftMessage message =
      Make(RaftMessage::APPEND_RESPONSE, response.term, {response.acknowledgement.synced});
  transmit_(message);
}

void Translator::Translate(const AppendRejected& response) {
  RaftMessage message =
      Make(RaftMessage::APPEND_RESPONSE, response.term, {response.previous, response.hint.term});
  message.set_reject(true);
  message.set_reject_hint(Raw(response.hint.index));
  transmit_(message);
}

// etcd commits up to a heartbeat's index without looking at its log.
void Translator::Translate(const Heartbeat& heartbeat) {
  RaftMessage message = Make(RaftMessage::HEARTBEAT, heartbeat.term);
  message.set_commit(Raw(std::min(heartbeat.commit, heartbeat.acknowledged.index)));
  if (heartbeat.read_round != 0) message.set_context(EncodeNumber(heartbeat.read_round));
  transmit_(message);
  if (heartbeat.commit > heartbeat.acknowledged.index)
    Translate(CommitNotice{heartbeat.term, heartbeat.commit});
}

// Only the answer to a heartbeat may echo it: any other context can kill a leader.
void Translator::Translate(const HeartbeatResponse& response) {
  RaftMessage message = Make(RaftMessage::HEARTBEAT_RESPONSE, response.term);
  if (response.read_round != 0) message.set_context(heartbeat_context_);
  transmit_(message);
}

// As an empty append, which etcd checks against its log.
void Translator::Translate(const CommitNotice& notice) {
  if (notice.term == append_term_ && notice.commit > append_commit_)
    Translate(AppendRequest{.term = notice.term, .previous = append_end_, .commit = notice.commit});
}

// With a term, etcd appends it in that term or never, as our own leaders do. It must go only to
// that term's leader.
void Translator::Translate(const ForwardedProposal& proposal) {
  RaftMessage message = Make(RaftMessage::PROPOSAL, proposal.term);
  etcdfilepb::Entry& entry = *message.add_entries();
  if (ipcpb::Admin admin; proposal.kind == EntryKind::kMembership) {
    if (!ParseMessage(proposal.payload, admin) || admin.change_membership().etcd_change().empty())
      return;
    entry.set_type(etcdfilepb::Entry::CONF_CHANGE);
    entry.set_data(admin.change_membership().etcd_change());
  } else if (!etcd_files::ToEtcd(/*is_membership=*/false, proposal.payload, entry)) {
    return;
  }
  transmit_(message);
}

}  // namespace bulkhead::raft::etcd
