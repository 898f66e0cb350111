#include "supervisor/member/certificates.h"

#include <algorithm>
#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/tls/self_signed.h"
#include "supervisor/settings/tls_settings.h"

namespace bulkhead::supervisor {
namespace {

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

absl::Status Certificates::Open(const Settings& settings, tls::Side side, FileSet& set) {
  std::optional<tls::Files> files = TlsFilesOf(settings, side);
  if (!files) return absl::OkStatus();
  const auto inherited = std::exchange(set.inherited, std::nullopt);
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
  set.ticket = daemons_.NewTicket();
  set.watcher.emplace(
      loop_, *std::move(files), nullptr,
      [this, &set](const auto& replaced) { OnReplaced(set, replaced); }, std::move(renew));
  return absl::OkStatus();
}

void Certificates::OnReplaced(FileSet& set, const std::vector<std::string>& replaced) {
  set.ticket = daemons_.NewTicket();
  for (const std::string& files : replaced) {
    if (std::ranges::count(set.unlogged, files) == 0) set.unlogged.push_back(files);
  }
  for (const Child* child : daemons_.Running(set.user)) {
    if (in_use_.contains(child->peer.session)) Send(*child);
  }
  LogIfInUse(set);
}

void Certificates::OnConfiguring(const Child& child) { Send(child); }

void Certificates::OnReport(const Child& child, const control::Message& message) {
  // A daemon that was configured before the supervisor's exec may have missed a change.
  if (child.admitted && !in_use_.contains(child.peer.session)) Send(child);
  if (message.kind != control::Kind::kTlsUsed || !message.text.empty()) return;
  in_use_[child.peer.session] = message.ticket;
  for (FileSet* set : {&client_, &peer_}) LogIfInUse(*set);
}

void Certificates::OnExit(const Child& child, pid_t /*pid*/, bool /*planned*/) {
  in_use_.erase(child.peer.session);
  for (FileSet* set : {&client_, &peer_}) LogIfInUse(*set);
}

void Certificates::Send(const Child& child) {
  for (const FileSet* set : {&client_, &peer_}) {
    if (set->user != child.component() || !set->watcher) continue;
    in_use_.try_emplace(child.peer.session);
    daemons_.Order(child, {.kind = control::Kind::kTls,
                           .text = control::Encode(set->watcher->material()),
                           .ticket = set->ticket});
  }
}

void Certificates::LogIfInUse(FileSet& set) {
  for (const Child* child : daemons_.Running(set.user)) {
    // A daemon that is not configured yet serves nobody, and will start with the new files.
    if (!child->connected || !child->admitted) continue;
    const auto used = in_use_.find(child->peer.session);
    if (used == in_use_.end() || used->second != set.ticket) return;
  }
  tls::LogReloaded(std::exchange(set.unlogged, {}));
}

void Certificates::Save(ReexecFiles& reexec) const {
  if (client_.watcher) reexec.state.client_tls = control::Encode(client_.watcher->material());
  if (peer_.watcher) reexec.state.peer_tls = control::Encode(peer_.watcher->material());
}

void Certificates::Restore(const ReexecState& state) {
  client_.inherited = control::Decode<tls::Material>(state.client_tls);
  peer_.inherited = control::Decode<tls::Material>(state.peer_tls);
}

}  // namespace bulkhead::supervisor
