#pragma once

#include <deque>
#include <map>
#include <string>
#include <string_view>

#include "shared/ipc/messages.h"

namespace bulkhead::applier {

// A copy of the keys that each front end has created for its waiting Lock and Campaign calls. When
// a front end dies, another is sent the keys so that it can delete them. The front ends' own bounds
// on waiters limit the copies.
class WaiterKeys {
 public:
  void Keep(uint64_t session, const ipc::WaiterKey& key, std::string_view name);
  void Forget(uint64_t session, uint64_t id) { kept_.erase({session, id}); }
  void OnDetach(uint64_t session);
  // Sends the keys of front ends that have gone, for as long as `port` has room.
  void HandOver(ipc::Port& port);

 private:
  struct Kept {
    ipc::WaiterKey key;
    std::string name;
  };

  std::map<std::pair<uint64_t, uint64_t>, Kept> kept_;  // By session and id.
  std::deque<Kept> left_;
};

}  // namespace bulkhead::applier
