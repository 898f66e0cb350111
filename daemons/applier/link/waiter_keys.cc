#include "daemons/applier/link/waiter_keys.h"

#include <utility>

namespace bulkhead::applier {

void WaiterKeys::Keep(uint64_t session, const ipc::WaiterKey& key, std::string_view name) {
  kept_[{session, key.id}] = {key, std::string(name)};
}

void WaiterKeys::OnDetach(uint64_t session) {
  auto next = kept_.lower_bound({session, 0});
  for (; next != kept_.end() && next->first.first == session; next = kept_.erase(next))
    left_.push_back(std::move(next->second));
}

void WaiterKeys::HandOver(ipc::Port& port) {
  for (; !left_.empty() && port.HasRoom(); left_.pop_front())
    port.Send(left_.front().key, {left_.front().name});
}

}  // namespace bulkhead::applier
