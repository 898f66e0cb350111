#pragma once

#include <grpcpp/channel.h>

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "bulkhead/member.h"

namespace bulkhead::embed {

// A local cluster whose members are named m0, m1 and so on. Destroying it stops them.
class Cluster {
 public:
  // Returns once every member serves clients.
  explicit Cluster(size_t size = 1, const Options& options = {});

  size_t size() const { return members_.size(); }
  Member& operator[](size_t index) { return members_.at(index); }
  // Each member's client URL.
  std::vector<std::string> Endpoints() const;

  // A generated stub, such as that of etcdserverpb::KV, on a new connection to one member.
  template <typename Service>
  std::unique_ptr<typename Service::Stub> Stub(size_t index = 0) const {
    return Service::NewStub(members_.at(index).Connect());
  }

 private:
  std::deque<Member> members_;
};

}  // namespace bulkhead::embed
