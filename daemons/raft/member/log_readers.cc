#include "daemons/raft/member/log_readers.h"

#include <algorithm>

#include "proto/bulkhead/operations.pb.h"
#include "shared/api/errors.h"
#include "shared/api/parse.h"
#include "shared/base/wire.h"

namespace bulkhead::raft {

LogReaders::LogReaders(const Context& context, peerpb::Identity& identity, WalLink& wal)
    : context_(context), log_(context.log), identity_(identity), wal_(wal) {
  for (const uint64_t reader : identity.log_reader_ids())
    holds_[reader] = {Index{0}, context.now() + kKeptForReadersTime};
}

void LogReaders::SaveReaders() {
  const auto id_of = [](const auto& each) { return each.first; };
  if (std::ranges::equal(holds_, identity_.log_reader_ids(), {}, id_of)) return;
  identity_.clear_log_reader_ids();
  for (const auto& [reader, hold] : holds_) identity_.add_log_reader_ids(reader);
  wal_.IdentityChanged();
}

void LogReaders::Read(const Requester& requester, std::string_view request) {
  operationspb::ReadLogRequest read;
  if (!ParseMessage(request, read))
    return context_.Refuse(requester, absl::InvalidArgumentError("malformed read of the log"));
  const auto front_end = context_.ports.front_ends.find(requester.session);
  if (pending_.size() >= kLogReadersMax || front_end == context_.ports.front_ends.end() ||
      front_end->second->Backlog() > kLogReadersMax * kLogReadBytesMax) {
    return context_.Refuse(requester, errors::kTooManyRequests);
  }
  if (read.reader() != 0) {
    holds_[read.reader()] = {Index{read.keep_after()}, context_.now() + kKeptForReadersTime};
    if (holds_.size() > kLogReadersMax) {
      holds_.erase(std::ranges::min_element(holds_, {},
                                            [](const auto& each) { return each.second.expires; }));
    }
  }
  pending_.push_back({requester, Index{read.after()}, Index{read.last()},
                      context_.now() + context_.config.RequestTimeout()});
}

void LogReaders::Send() {
  std::erase_if(pending_, [this](const Pending& read) {
    return context_.now() >= read.expires || Answer(read);
  });
}

bool LogReaders::Answer(const Pending& read) {
  const Index last = std::min(read.last, log_.commit());
  std::string entries;
  for (Index after = read.after;
       after >= log_.snapshot_index() && after < last && entries.size() < kLogReadBytesMax;) {
    const Slice slice = log_.Read(after + 1, last);
    if (slice.empty() && entries.empty()) return false;
    if (slice.empty()) break;
    entries.append(slice.bytes);
    after = slice.last;
  }
  operationspb::ReadLogResponse response;
  response.set_cluster_id(identity_.cluster_id());
  response.set_cut(Raw(log_.snapshot_index()));
  if (read.after <= log_.commit()) response.set_after_term(Raw(log_.TermAt(read.after)));
  if (log_.membership().IsVoter(context_.self()))
    response.add_voter_instances(identity_.instance_id());
  for (const peerpb::Instance& record : identity_.instances()) {
    const MemberId id{record.member_id()};
    if (id != context_.self() && record.instance_id() != 0 && log_.membership().IsVoter(id))
      response.add_voter_instances(record.instance_id());
  }
  std::string bytes = response.SerializeAsString();
  wire::AppendBytes(bytes, operationspb::ReadLogResponse::kEntriesFieldNumber, entries);
  context_.Answer(read.requester, 0, bytes);
  return true;
}

Index LogReaders::NeededAfter() {
  std::erase_if(holds_, [this](const auto& each) {
    const Index after = std::max(each.second.after, log_.snapshot_index());
    return each.second.expires <= context_.now() ||
           log_.sizes().Between(after, log_.last()) > kKeptForReadersBytesMax;
  });
  SaveReaders();
  Index needed_after{UINT64_MAX};
  for (const auto& [reader, hold] : holds_) needed_after = std::min(needed_after, hold.after);
  return needed_after;
}

}  // namespace bulkhead::raft
