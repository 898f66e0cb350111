#include "daemons/raft/etcd/hashes.h"

#include <nlohmann/json.hpp>

#include "daemons/raft/etcd/leader_calls.h"
#include "shared/api/parse.h"

namespace bulkhead::raft::etcd {
namespace {

using nlohmann::json;
using notepb::HashAnswer;

// etcd is silent while it reads its whole database.
constexpr Duration kSilenceMax = std::chrono::minutes(5);
constexpr int kOk = 200;
constexpr int kBadRequest = 400;

// etcd leaves out a field that is 0. Nothing if the text is malformed.
std::optional<int64_t> NumberOf(const json& object, const char* name) {
  if (!object.is_object()) return std::nullopt;
  const auto found = object.find(name);
  if (found == object.end()) return 0;
  return found->is_number_integer() ? std::optional(found->get<int64_t>()) : std::nullopt;
}

bool IsBehind(const HttpCall& call) {
  return call.is_complete() && call.status() == kBadRequest &&
         call.body().find("future revision") != std::string::npos;
}

}  // namespace

std::optional<std::string> HashAsker::OnNote(Client& client, std::string_view note) {
  notepb::Note parsed;
  if (!ParseMessage(note, parsed) || !parsed.has_hash_question()) return std::nullopt;
  notepb::Note reply;
  *reply.mutable_hash_answer() = Answer(client, parsed.hash_question());
  return reply.SerializeAsString();
}

HashAnswer HashAsker::Answer(Client& client, const notepb::HashQuestion& question) {
  HashAnswer answer;
  answer.set_token(question.token());
  answer.set_is_etcds(true);
  const bool is_new = std::exchange(token_, question.token()) != question.token();
  if (is_new || (call_ != nullptr && IsBehind(*call_))) {
    call_ = client.Open({.path = std::string(kHashPath),
                         .body = json({{"revision", question.revision()}}).dump(),
                         .silence_max = kSilenceMax});
    // WORKING would have the applier wait for ever for a member that stays behind.
    answer.set_result(HashAnswer::BEHIND);
    return answer;
  }
  if (call_ != nullptr && !call_->ended()) return answer;
  answer.set_result(HashAnswer::CANNOT_COMPARE);
  if (call_ == nullptr || !call_->is_complete() || call_->status() != kOk) return answer;
  const json body = json::parse(call_->body(), nullptr, /*allow_exceptions=*/false);
  const std::optional<int64_t> hash = NumberOf(body, "hash");
  const std::optional<int64_t> compacted = NumberOf(body, "compact_revision");
  if (hash && body.contains("header") && compacted == question.compact_revision()) {
    answer.set_result(HashAnswer::HASHED);
    answer.set_hash(static_cast<uint32_t>(*hash));
  } else if (question.index() == 0 && compacted == question.revision()) {
    // It is still compacting, and will have that compaction's hash for the next round.
    answer.set_result(HashAnswer::BEHIND);
  }
  return answer;
}

std::optional<std::string> HashCalls::Begin(uint64_t token, net::HttpExchange& exchange,
                                            std::string_view body) {
  const std::optional<int64_t> revision =
      NumberOf(json::parse(body, nullptr, /*allow_exceptions=*/false), "revision");
  if (!revision) {
    exchange.Respond(kBadRequest, kTextType, "the request is malformed\n");
    return std::nullopt;
  }
  waiting_[token] = &exchange;
  notepb::Note note;
  note.mutable_etcd_hash_question()->set_token(token);
  note.mutable_etcd_hash_question()->set_revision(*revision);
  return note.SerializeAsString();
}

void HashCalls::OnNote(std::string_view note) {
  notepb::Note parsed;
  if (!ParseMessage(note, parsed)) return;
  const notepb::EtcdHashAnswer& answer = parsed.etcd_hash_answer();
  const auto call = waiting_.extract(answer.token());
  if (call.empty()) return;
  loop_.StayAwake();
  if (!answer.error().empty())
    return call.mapped()->Respond(kBadRequest, kTextType, answer.error() + "\n");
  const json body = {{"header", {{"revision", answer.revision()}}},
                     {"hash", answer.hash()},
                     {"compact_revision", answer.compact_revision()},
                     {"hash_revision", answer.hash_revision()}};
  call.mapped()->Respond(kOk, "application/json", body.dump());
}

}  // namespace bulkhead::raft::etcd
