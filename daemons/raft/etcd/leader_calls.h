#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "daemons/raft/etcd/client.h"
#include "daemons/raft/protocol/peer_messages.h"

// What only a leader can answer: calls about a lease's time, and promotions. etcd has an HTTP route
// for each.
namespace bulkhead::raft::etcd {

inline constexpr std::string_view kRenewalPath = "/leases";
inline constexpr std::string_view kTimeToLivePath = "/leases/internal";
inline constexpr std::string_view kPromotionPath = "/members/promote/";
inline constexpr std::string_view kTextType = "text/plain; charset=utf-8";
inline constexpr std::string_view kProtobufType = "application/protobuf";

// Gets a gRPC code, and the response or the error's text.
using Answer = std::function<void(uint64_t code, std::string_view payload)>;

// These ask an etcd leader. If it gives no verdict there is no answer, and the front end asks
// again.
void AskAboutLease(Client& leader, std::string_view query, const Answer& answer);
void AskToPromote(Client& leader, uint64_t member, const std::string& token, const Answer& answer);

// The ipcpb.Query for an etcd member's request, or nothing if that is malformed.
std::optional<std::string> LeaseQuery(std::string_view path, std::string_view body);
void RespondAboutLease(net::HttpExchange& exchange, const ForwardedResult& result);
void RefusePromotion(net::HttpExchange& exchange, std::string_view error);

}  // namespace bulkhead::raft::etcd
