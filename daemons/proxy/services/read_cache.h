#pragma once

#include <boost/intrusive/list.hpp>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "daemons/proxy/upstream/rpc.h"
#include "daemons/proxy/upstream/upstream.h"

namespace etcdserverpb {
class RangeResponse;
}

namespace bulkhead::proxy {

// Keeps the answers to serializable Ranges.
//
// Nothing tells a proxy of a revoked permission, an expired token or a write that bypassed it. So
// before a cached answer is used, a member must confirm that the caller may read the range and that
// the range is unchanged. That validation is a small Txn, sent in the caller's name after the read
// arrived. Identical reads by the same Caller share a validation, and the keys and values do not
// travel again.
class ReadCache {
  class ReadGroup;

 public:
  static constexpr size_t kBytesMax = 64 << 20;
  static constexpr size_t kEntryBytesMax = 8 << 20;

  // Destroying it gives up the read.
  struct Reader : boost::intrusive::list_base_hook<
                      boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
    ~Reader();

    std::shared_ptr<ReadGroup> group;
    Rpc::Done done;
  };

  explicit ReadCache(Upstream& upstream) : upstream_(upstream) {}

  // Null if the request is not of a kind that is cached. `done` must not destroy any reader.
  std::unique_ptr<Reader> Read(const Caller& caller, std::string_view request, Rpc::Done done);

 private:
  struct Entry {
    size_t bytes() const { return sizeof(Entry) + 2 * request.size() + body.size(); }

    std::string request;
    std::string body;  // The response without its header.
    uint64_t epoch = 0;
    uint64_t cluster_id = 0;
    int64_t revision = 0;
    int64_t count = 0;
  };
  using Entries = std::list<std::shared_ptr<const Entry>>;

  std::shared_ptr<const Entry> Find(const std::string& request);
  void Keep(const std::string& request, etcdserverpb::RangeResponse response);
  void Forget(const std::string& request);

  Upstream& upstream_;
  Entries entries_;  // The most recently used is first.
  std::map<std::string, Entries::iterator> by_request_;
  size_t bytes_ = 0;
  std::map<std::pair<Caller, std::string>, std::weak_ptr<ReadGroup>> groups_;
};

}  // namespace bulkhead::proxy
