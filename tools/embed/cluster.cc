#include "bulkhead/cluster.h"

#include <stdexcept>

namespace bulkhead::embed {

Cluster::Cluster(size_t size, const Options& options) {
  if (size == 0) throw std::runtime_error("a cluster needs a member");
  std::vector<const Member*> all(size);
  for (size_t i = 0; i < size; ++i)
    all[i] = &members_.emplace_back("m" + std::to_string(i), options);
  for (Member& member : members_) {
    member.AddFlags({InitialClusterFlag(all)});
    member.Start();
  }
  for (Member& member : members_) member.WaitUntilReady();
}

std::vector<std::string> Cluster::Endpoints() const {
  std::vector<std::string> urls;
  urls.reserve(members_.size());
  for (const Member& member : members_) urls.push_back(member.client_port().Url());
  return urls;
}

}  // namespace bulkhead::embed
