#include "shared/control/tls_loader.h"

#include <future>
#include <utility>

#include "shared/control/protocol.h"

namespace bulkhead::control {
namespace {

constexpr Duration kMeanwhileInterval = std::chrono::milliseconds(10);

}  // namespace

void TlsLoader::Take(Sockets::Part order) {
  waiting_ = std::move(order);
  PrepareNext();
}

void TlsLoader::Start(tls::Prepare prepare, const std::function<void()>& meanwhile) {
  prepare_ = std::move(prepare);
  if (!waiting_) return;
  auto first = std::async(std::launch::async,
                          [this, order = *std::exchange(waiting_, {})] { return Prepare(order); });
  while (first.wait_for(kMeanwhileInterval) != std::future_status::ready) meanwhile();
  Install(first.get());
}

TlsLoader::Prepared TlsLoader::Prepare(const Sockets::Part& order) const {
  Message message = Decode<Message>(order.bytes).value_or(Message{});
  const auto material = Decode<tls::Material>(std::exchange(message.text, {}));
  if (!material) return {message.ticket, absl::InternalError("the order is malformed")};
  return {message.ticket, prepare_(*material)};
}

void TlsLoader::Install(const Prepared& prepared) const {
  if (prepared.install.ok()) (*prepared.install)();
  report_(prepared.ticket, prepared.install.status());
}

void TlsLoader::PrepareNext() {
  if (busy_ || !prepare_ || !waiting_) return;
  busy_ = true;
  thread_ = std::jthread([this, order = *std::exchange(waiting_, {})]() mutable {
    loop_.Post([this, prepared = Prepare(std::exchange(order, {}))] {
      Install(prepared);
      busy_ = false;
      PrepareNext();
      loop_.StayAwake();
    });
  });
}

}  // namespace bulkhead::control
