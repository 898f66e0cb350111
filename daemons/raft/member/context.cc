#include "daemons/raft/member/context.h"

#include "shared/base/status.h"
#include "shared/ipc/messages.h"

namespace bulkhead::raft {

const logpb::EtcdMode* Context::etcd_mode() const {
  const logpb::Membership& membership = log.membership().Find(self()) != nullptr
                                            ? log.membership().proto()
                                            : identity.first_membership();
  return membership.has_etcd_mode() ? &membership.etcd_mode() : nullptr;
}

void Context::Answer(const Requester& requester, uint64_t code, std::string_view payload) const {
  if (requester.member != self()) {
    return network.Send(requester.member,
                        ForwardedResult{requester.session, requester.request, code, payload});
  }
  const auto front_end = ports.front_ends.find(requester.session);
  if (front_end == ports.front_ends.end()) return;
  front_end->second->Send(
      ipc::Result{.request = requester.request,
                  .kind = code == 0 ? ipc::Result::kResponse : ipc::Result::kError,
                  .code = static_cast<uint32_t>(code)},
      {payload});
}

void Context::Refuse(const Requester& requester, const absl::Status& status) const {
  Answer(requester, static_cast<uint64_t>(status.code()), ToStd(status.message()));
}

}  // namespace bulkhead::raft
