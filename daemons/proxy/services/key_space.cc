#include "daemons/proxy/services/key_space.h"

#include <utility>

#include "proto/etcd/election.pb.h"
#include "proto/etcd/kv.pb.h"
#include "proto/etcd/lease.pb.h"
#include "proto/etcd/lock.pb.h"
#include "shared/api/request.h"
#include "shared/base/prefix_end.h"
#include "shared/base/status.h"

namespace bulkhead::proxy {
namespace {

namespace pb = etcdserverpb;
namespace election = v3electionpb;
namespace lock = v3lockpb;

constexpr std::string_view kNoEnd("\0", 1);

// Puts the prefix on a request's keys, and takes it off a response's.
struct Rewriter {
  template <typename Ranged>
  requires requires(Ranged message) { message.range_end(); }
  void operator()(Ranged& m) const { keys.AddPrefix(*m.mutable_key(), *m.mutable_range_end()); }
  void operator()(pb::PutRequest& m) const { keys.AddPrefix(*m.mutable_key()); }
  void operator()(pb::TxnRequest& m) const {
    for (pb::Compare& compare : *m.mutable_compare()) (*this)(compare);
    for (auto* branch : {m.mutable_success(), m.mutable_failure()}) {
      for (pb::RequestOp& op : *branch) {
        if (op.has_request_range()) (*this)(*op.mutable_request_range());
        if (op.has_request_put()) (*this)(*op.mutable_request_put());
        if (op.has_request_delete_range()) (*this)(*op.mutable_request_delete_range());
        if (op.has_request_txn()) (*this)(*op.mutable_request_txn());
      }
    }
  }
  // A name may be empty, since its keys are NAME/LEASE.
  void operator()(lock::LockRequest& m) const { m.mutable_name()->insert(0, keys.prefix()); }
  void operator()(lock::UnlockRequest& m) const { keys.AddPrefix(*m.mutable_key()); }
  void operator()(election::CampaignRequest& m) const {
    m.mutable_name()->insert(0, keys.prefix());
  }
  void operator()(election::LeaderRequest& m) const { m.mutable_name()->insert(0, keys.prefix()); }
  void operator()(election::ProclaimRequest& m) const {
    if (m.has_leader()) AddPrefix(*m.mutable_leader());
  }
  void operator()(election::ResignRequest& m) const {
    if (m.has_leader()) AddPrefix(*m.mutable_leader());
  }
  void AddPrefix(election::LeaderKey& leader) const {
    leader.mutable_name()->insert(0, keys.prefix());
    keys.AddPrefix(*leader.mutable_key());
  }

  void operator()(mvccpb::KeyValue& kv) const { keys.StripPrefix(*kv.mutable_key()); }
  void operator()(pb::RangeResponse& m) const {
    for (mvccpb::KeyValue& kv : *m.mutable_kvs()) (*this)(kv);
  }
  void operator()(pb::RangeStreamResponse& m) const {
    if (m.has_range_response()) (*this)(*m.mutable_range_response());
  }
  void operator()(pb::PutResponse& m) const {
    if (m.has_prev_kv()) (*this)(*m.mutable_prev_kv());
  }
  void operator()(pb::DeleteRangeResponse& m) const {
    for (mvccpb::KeyValue& kv : *m.mutable_prev_kvs()) (*this)(kv);
  }
  void operator()(pb::TxnResponse& m) const {
    for (pb::ResponseOp& op : *m.mutable_responses()) {
      if (op.has_response_range()) (*this)(*op.mutable_response_range());
      if (op.has_response_put()) (*this)(*op.mutable_response_put());
      if (op.has_response_delete_range()) (*this)(*op.mutable_response_delete_range());
      if (op.has_response_txn()) (*this)(*op.mutable_response_txn());
    }
  }
  void operator()(pb::LeaseTimeToLiveResponse& m) const {
    google::protobuf::RepeatedPtrField<std::string> all;
    all.Swap(m.mutable_keys());
    for (std::string& key : all) {
      if (keys.StripPrefix(key)) m.add_keys(std::move(key));
    }
  }
  void operator()(lock::LockResponse& m) const { keys.StripPrefix(*m.mutable_key()); }
  void operator()(election::CampaignResponse& m) const {
    if (!m.has_leader()) return;
    m.mutable_leader()->mutable_name()->erase(0, keys.prefix().size());
    keys.StripPrefix(*m.mutable_leader()->mutable_key());
  }
  void operator()(election::LeaderResponse& m) const {
    if (m.has_kv()) (*this)(*m.mutable_kv());
  }

  const KeySpace& keys;
};

template <typename Message>
std::function<absl::Status(std::string&)> Rewrite(const KeySpace& keys) {
  return [&keys](std::string& bytes) {
    Message message;
    RETURN_IF_ERROR(ParseRequest(bytes, message));
    Rewriter{keys}(message);
    bytes = message.SerializeAsString();
    return absl::OkStatus();
  };
}

template <typename Request, typename Response>
KeySpace::Translation Both(const KeySpace& keys) {
  return {Rewrite<Request>(keys), Rewrite<Response>(keys)};
}

}  // namespace

void KeySpace::AddPrefix(std::string& key) const {
  if (!key.empty()) key.insert(0, prefix_);
}

void KeySpace::AddPrefix(std::string& key, std::string& range_end) const {
  AddPrefix(key);
  if (range_end == kNoEnd) {
    range_end = PrefixEnd(prefix_);
  } else {
    AddPrefix(range_end);
  }
}

bool KeySpace::StripPrefix(std::string& key) const {
  if (key.size() <= prefix_.size() || !key.starts_with(prefix_)) return false;
  key.erase(0, prefix_.size());
  return true;
}

KeySpace::Translation KeySpace::For(std::string_view path) const {
  if (prefix_.empty()) return {};
  const std::string_view name = path.substr(path.rfind('/') + 1);
  if (name == "Range") return Both<pb::RangeRequest, pb::RangeResponse>(*this);
  if (name == "RangeStream") return Both<pb::RangeRequest, pb::RangeStreamResponse>(*this);
  if (name == "Put") return Both<pb::PutRequest, pb::PutResponse>(*this);
  if (name == "DeleteRange") return Both<pb::DeleteRangeRequest, pb::DeleteRangeResponse>(*this);
  if (name == "Txn") return Both<pb::TxnRequest, pb::TxnResponse>(*this);
  if (name == "LeaseTimeToLive") return {nullptr, Rewrite<pb::LeaseTimeToLiveResponse>(*this)};
  if (name == "Lock") return Both<lock::LockRequest, lock::LockResponse>(*this);
  if (name == "Unlock") return {Rewrite<lock::UnlockRequest>(*this), nullptr};
  if (name == "Campaign") return Both<election::CampaignRequest, election::CampaignResponse>(*this);
  if (name == "Proclaim") return {Rewrite<election::ProclaimRequest>(*this), nullptr};
  if (name == "Resign") return {Rewrite<election::ResignRequest>(*this), nullptr};
  if (name == "Leader" || name == "Observe")
    return Both<election::LeaderRequest, election::LeaderResponse>(*this);
  return {};
}

}  // namespace bulkhead::proxy
