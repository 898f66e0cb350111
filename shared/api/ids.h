#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Member and cluster ids, equal to those that etcd derives from the same flags.
namespace bulkhead {

// `salt` is the cluster token for a founding member, and the Unix time in decimal for an added one.
uint64_t MemberId(std::vector<std::string> peer_urls, std::string_view salt);

uint64_t ClusterId(std::vector<uint64_t> founding_member_ids);

}  // namespace bulkhead
