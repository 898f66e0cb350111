#include "shared/etcd_files/entries.h"

#include <absl/strings/strip.h>

#include "proto/etcd/log_entry.pb.h"
#include "shared/api/parse.h"
#include "shared/base/status.h"
#include "shared/base/wire.h"
#include "shared/etcd_files/lenient.h"

namespace bulkhead::etcd_files {
namespace {

using etcdserverpb::InternalRaftRequest;

std::optional<std::string_view> FindField(std::string_view message, uint64_t number) {
  for (wire::Field field; wire::TakeField(message, field);) {
    if (field.number == number) return field.bytes;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<OurEntry> FromEtcd(const etcdfilepb::Entry& entry, Members& members) {
  const logpb::EtcdMode mode = members.etcd_mode.value_or(logpb::EtcdMode());
  OurEntry ours;
  if (entry.type() == etcdfilepb::Entry::CONF_CHANGE) {
    auto applied = members.Apply(entry.data(), mode.learners_max());
    RETURN_IF_ERROR(applied.status());
    if (std::optional<logpb::MembershipChange>& change = *applied) {
      change->set_etcd_change(entry.data());
      return OurEntry{true, change->SerializeAsString()};
    }
    wire::AppendBytes(ours.payload, InternalRaftRequest::kEtcdChangeFieldNumber, entry.data());
  } else if (entry.type() != etcdfilepb::Entry::NORMAL) {
    return absl::DataLossError("is of an unknown type");
  } else if (entry.data().empty() ||
             FindField(entry.data(), InternalRaftRequest::kEtcdModeFieldNumber)) {
    return OurEntry{false, entry.data()};
  } else if (FindField(entry.data(), etcdfilepb::V2Request::kMethodFieldNumber)) {
    if (const auto v2 = ParseV2(entry)) ours.payload = TranslateV2(*v2);
    wire::AppendBytes(ours.payload, InternalRaftRequest::kEtcdRequestFieldNumber, entry.data());
  } else if (InternalRaftRequest request; ParseMessage(entry.data(), request)) {
    ours.payload = entry.data();
  } else {
    ours.payload = MakeReadable(entry.data(), *InternalRaftRequest::descriptor());
    wire::AppendBytes(ours.payload, InternalRaftRequest::kEtcdRequestFieldNumber, entry.data());
  }
  wire::AppendBytes(ours.payload, InternalRaftRequest::kEtcdModeFieldNumber,
                    mode.SerializeAsString());
  return ours;
}

bool ToEtcd(bool is_membership, std::string_view payload, etcdfilepb::Entry& entry) {
  const auto change =
      FindField(payload, is_membership ? uint64_t{logpb::MembershipChange::kEtcdChangeFieldNumber}
                                       : uint64_t{InternalRaftRequest::kEtcdChangeFieldNumber});
  entry.set_type(change ? etcdfilepb::Entry::CONF_CHANGE : etcdfilepb::Entry::NORMAL);
  entry.mutable_data()->assign(
      change ? *change
             : FindField(payload, InternalRaftRequest::kEtcdRequestFieldNumber).value_or(payload));
  if (is_membership) return change.has_value();
  return HasEtcdForm(payload);
}

bool HasEtcdForm(std::string_view payload) {
  return payload.empty() || FindField(payload, InternalRaftRequest::kEtcdModeFieldNumber);
}

// InternalRaftRequest uses the field number of `method`
// for a nested v2 request, so the field is empty in every v3 request.
std::optional<etcdfilepb::V2Request> ParseV2(const etcdfilepb::Entry& entry) {
  etcdfilepb::V2Request request;
  if (entry.type() == etcdfilepb::Entry::CONF_CHANGE || !ParseMessage(entry.data(), request) ||
      request.method().empty()) {
    return std::nullopt;
  }
  return request;
}

std::string TranslateV2(const etcdfilepb::V2Request& request) {
  absl::string_view path = request.path();
  if (request.method() != "PUT" || !absl::ConsumePrefix(&path, "/0/members/") ||
      !absl::ConsumeSuffix(&path, "/attributes")) {
    return {};
  }
  const std::optional<uint64_t> id = ParseMemberId(ToStd(path));
  const std::optional<Member> member = Member::FromJson(request.value());
  if (!id || !member) return {};
  InternalRaftRequest ours;
  auto& published = *ours.mutable_cluster_member_attr_set();
  published.set_member_id(*id);
  auto& attributes = *published.mutable_member_attributes();
  attributes.set_name(member->name);
  for (const std::string& url : member->client_urls) attributes.add_client_urls(url);
  return ours.SerializeAsString();
}

}  // namespace bulkhead::etcd_files
