#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <functional>

#include "daemons/raft/core/core.h"
#include "daemons/raft/protocol/wire_format.h"
#include "tests/unit/raft/literals.h"

// Bare cores, with the test choosing who hears whom and when each disk syncs.
namespace bulkhead::raft {

using namespace std::chrono_literals;
using Id = uint64_t;  // The tests number their members from 1.

// A message that owns its bytes.
struct Envelope {
  Envelope(Id from, Id to, const Message& message) : from(from), to(to) {
    AppendToBatch(batch, ToWire(AsPeerMessage(message)));
  }

  Message Open() const {
    std::string_view bytes = batch;
    WireMessage wire;
    EXPECT_TRUE(TakeFromBatch(bytes, wire));
    const auto narrow = [](const auto& each) -> Message {
      if constexpr (std::is_convertible_v<decltype(each), Message>) return each;
      std::abort();
    };
    return std::visit(narrow, FromWire(wire));
  }
  template <typename T>
  bool Is() const {
    return std::holds_alternative<T>(Open());
  }
  template <typename T>
  T As() const {
    return std::get<T>(Open());
  }

  Id from;
  Id to;
  std::string batch;
};

inline logpb::Membership Members(const std::vector<Id>& voters,
                                 const std::vector<Id>& learners = {}) {
  logpb::Membership membership;
  for (const Id id : voters) membership.add_members()->set_id(id);
  for (const Id id : learners) {
    logpb::Member& member = *membership.add_members();
    member.set_id(id);
    member.set_is_learner(true);
  }
  return membership;
}

inline std::string ChangeTo(const logpb::Membership& membership) {
  logpb::MembershipChange change;
  *change.mutable_result() = membership;
  return change.SerializeAsString();
}

inline Log::Contents Founded(const logpb::Membership& membership) {
  return {.term = 1_term,
          .snapshot_index = 1_index,
          .last = 1_index,
          .terms = {{1_index, 1_term}},
          .memberships = {{1_index, Membership(membership)}}};
}

struct Server : Outbox {
  Server(Id id, const logpb::Membership& membership, std::deque<Envelope>& wire)
      : wire(wire),
        log(Founded(membership)),
        core({.self = MemberId{id}, .seed = id}, {}, log, *this) {}

  void Send(MemberId to, const Message& message) override {
    wire.emplace_back(Raw(core.self()), Raw(to), message);
  }
  bool HasRoom(MemberId /*to*/) const override { return true; }

  // Returns whether the disk got anywhere.
  bool Turn() {
    core.Advance();
    core.Send();
    if (!log.NeedsSync()) return false;
    log.BeginSync(++sequence);
    if (disk_moves) log.OnSynced(sequence);
    return disk_moves;
  }

  void Propose(std::string_view payload, EntryKind kind = EntryKind::kNormal) {
    core.leader()->Propose(kind, payload, core.self());
  }

  std::deque<Envelope>& wire;
  Log log;
  Core core;
  uint64_t sequence = 0;
  bool disk_moves = true;
};

class CoreTest : public testing::Test {
 protected:
  void Start(const std::vector<Id>& voters, const std::vector<Id>& learners = {}) {
    const logpb::Membership membership = Members(voters, learners);
    for (const logpb::Member& member : membership.members()) {
      servers_.try_emplace(member.id(), member.id(), membership, wire_);
    }
  }

  Server& At(Id id) { return servers_.at(id); }
  bool Leads(Id id) { return At(id).core.leader() != nullptr; }
  void Deliver(const Envelope& envelope) {
    At(envelope.to).core.Step(MemberId{envelope.from}, envelope.Open());
  }

  // Runs until nothing more happens. What `blocks_` stops is kept in `blocked_`.
  void Settle() {
    for (bool busy = true; busy;) {
      busy = false;
      for (auto& [id, server] : servers_) busy = server.Turn() || busy;
      for (; !wire_.empty(); wire_.pop_front()) {
        busy = true;
        const Envelope envelope = wire_.front();
        if (blocks_(envelope)) {
          blocked_.push_back(envelope);
        } else {
          delivered_.push_back(envelope);
          Deliver(envelope);
        }
      }
    }
  }

  void Isolate(Id id) {
    blocks_ = [id](const Envelope& each) { return each.from == id || each.to == id; };
  }
  void Heal() {
    blocks_ = [](const Envelope& /*each*/) { return false; };
  }

  // Each server has a clock of its own, so that one can be made to time out alone.
  void Pass(Id id, Duration time) {
    At(id).core.SetTime(At(id).core.now() + time);
    Settle();
  }
  void PassForAll(Duration time) {
    for (; time > 0s; time -= 50ms) {
      for (auto& [id, server] : servers_) server.core.SetTime(server.core.now() + 50ms);
      Settle();
    }
  }

  // Everyone loses faith in the old leader, but only `id` gets as far as a pre-vote.
  void Campaign(Id id) {
    const auto blocks = blocks_;
    blocks_ = [&](const Envelope& each) {
      return blocks(each) || (each.Is<PreVoteRequest>() && each.from != id);
    };
    for (auto& [other, server] : servers_) {
      if (other != id && !Leads(other)) Pass(other, 1s);
    }
    Pass(id, 20s);
    blocks_ = blocks;
  }

  void FinishSyncs(Id id) {
    At(id).disk_moves = true;
    At(id).log.OnSynced(At(id).sequence);
    Settle();
  }

  template <typename T>
  size_t Count() const {
    return std::count_if(delivered_.begin(), delivered_.end(),
                         [&](const Envelope& each) { return each.Is<T>(); });
  }

  std::map<Id, Server> servers_;
  std::deque<Envelope> wire_;
  std::vector<Envelope> delivered_;
  std::vector<Envelope> blocked_;
  std::function<bool(const Envelope&)> blocks_ = [](const Envelope& /*each*/) { return false; };
};

}  // namespace bulkhead::raft
