#include "supervisor/certificates.h"

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/tls/self_signed.h"
#include "supervisor/tls_settings.h"

namespace bulkhead::supervisor {
namespace {

using ipc::Component;

std::function<absl::Status()> SelfSigner(const Settings& settings, tls::Side side) {
  std::vector<Url> urls = ListenUrlsOf(settings, side);
  for (const std::string& text : side == tls::Side::kPeer
                                     ? settings.config.initial_advertise_peer_urls
                                     : settings.config.advertise_client_urls) {
    urls.push_back(Url::Parse(text).value_or(Url()));
  }
  std::set<std::string> hosts;
  for (const Url& url : urls) hosts.insert(url.is_unix() ? "localhost" : url.host);
  hosts.erase("");
  return [config = TlsOf(settings, side), hosts = std::vector(hosts.begin(), hosts.end()),
          validity = absl::Hours(24 * 365) * settings.self_signed_cert_validity] {
    return tls::KeepSelfSigned(config.cert_file, config.key_file, hosts, validity);
  };
}

}  // namespace

absl::Status Certificates::Open(const Settings& settings) {
  RETURN_IF_ERROR(Open(settings, tls::Side::kClient, client_));
  return Open(settings, tls::Side::kPeer, peer_);
}

absl::Status Certificates::Open(const Settings& settings, tls::Side side,
                                std::optional<tls::Watcher>& watcher) {
  std::optional<tls::Files> files = TlsFilesOf(settings, side);
  if (!files) return absl::OkStatus();
  const auto& inherited = side == tls::Side::kPeer ? inherited_peer_ : inherited_client_;
  std::function<void()> renew;
  if (TlsOf(settings, side).auto_tls) {
    const auto sign = SelfSigner(settings, side);
    if (!inherited) RETURN_IF_ERROR(sign());
    renew = [sign] {
      if (const absl::Status status = sign(); !status.ok()) {
        log::Warn("cannot renew a self-signed certificate", {{"error", status}});
      }
    };
  }
  if (inherited) {
    files->StartFrom(*inherited);
  } else {
    RETURN_IF_ERROR(files->Load());
  }
  const Component user = side == tls::Side::kPeer ? Component::kRaft : Component::kApi;
  const auto on_change = [this, user](const tls::Material& /*material*/) {
    for (const Child* child : daemons_.Running(user)) {
      if (supplied_.contains(child->peer.session)) Send(*child);
    }
  };
  watcher.emplace(loop_, *std::move(files), on_change, std::move(renew));
  return absl::OkStatus();
}

void Certificates::OnConfiguring(const Child& child) { Send(child); }

// One that an earlier supervisor configured may have missed a change.
void Certificates::OnReport(const Child& child, const control::Message& /*message*/) {
  if (child.admitted && !supplied_.contains(child.peer.session)) Send(child);
}

void Certificates::OnExit(const Child& child, pid_t /*pid*/, bool /*planned*/) {
  supplied_.erase(child.peer.session);
}

void Certificates::Send(const Child& child) {
  if (child.component() != Component::kRaft && child.component() != Component::kApi) return;
  const std::optional<tls::Watcher>& watcher =
      child.component() == Component::kRaft ? peer_ : client_;
  if (!watcher) return;
  supplied_.insert(child.peer.session);
  daemons_.Order(child,
                 {.kind = control::Kind::kTls, .text = control::Encode(watcher->material())});
}

}  // namespace bulkhead::supervisor
