#include "supervisor/member/listeners.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <algorithm>

#include "shared/base/listen.h"

namespace bulkhead::supervisor {
namespace {

using control::ListenerKind;
using control::Schemes;

bool IsListedWithBothSchemes(const Url& url, const std::vector<Url>& urls) {
  return std::ranges::any_of(urls, [&](const Url& other) {
    return other.is_secure() != url.is_secure() && other.is_unix() == url.is_unix() &&
           other.host == url.host && other.port == url.port;
  });
}

}  // namespace

Listeners::~Listeners() {
  for (const std::string& path : socket_files_) unlink(path.c_str());
}

absl::Status Listeners::Open(const Settings& settings) {
  struct Group {
    const char* flag;
    const std::vector<Url>& urls;
    ListenerKind kind;
  };
  const bool http_apart = !settings.listen_client_http_urls.empty();
  for (const Group& group : {
           Group{"--listen-peer-urls", settings.listen_peer_urls, ListenerKind::kPeer},
           Group{"--listen-client-urls", settings.listen_client_urls,
                 http_apart ? ListenerKind::kClientGrpc : ListenerKind::kClient},
           Group{"--listen-client-http-urls", settings.listen_client_http_urls,
                 ListenerKind::kClientHttp},
           Group{"--listen-metrics-urls", settings.listen_metrics_urls, ListenerKind::kMetrics},
       }) {
    const bool for_clients =
        group.kind != ListenerKind::kPeer && group.kind != ListenerKind::kMetrics;
    for (const Url& url : group.urls) {
      const bool both = for_clients && IsListedWithBothSchemes(url, group.urls);
      if (both && url.is_secure()) continue;  // It shares the socket of the URL without TLS.
      absl::StatusOr<Fd> socket = Listen(url, settings.socket_reuse_port);
      if (!socket.ok()) {
        return {socket.status().code(), absl::StrCat("cannot listen on ", url.text, " (",
                                                     group.flag, "): ", socket.status().message())};
      }
      const Schemes alone = url.is_secure() ? Schemes::kTls : Schemes::kPlain;
      listeners_.push_back({group.kind, *std::move(socket), both ? Schemes::kBoth : alone});
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Fd> Listeners::Listen(const Url& url, bool reuse_port) {
  if (!url.is_unix()) return ListenOnTcp(url, reuse_port);
  absl::StatusOr<Fd> socket = ListenOnUnix(url.host);
  if (socket.ok()) socket_files_.push_back(url.host);
  return socket;
}

void Listeners::Save(ReexecFiles& reexec) const {
  for (const control::Listener& listener : listeners_)
    reexec.state.listeners.push_back(
        {listener.kind, reexec.Keep(listener.socket.get()), listener.schemes});
  reexec.state.socket_files = socket_files_;
}

void Listeners::Restore(const ReexecState& state) {
  for (const KeptListener& kept : state.listeners)
    listeners_.push_back({kept.kind, Inherit(kept.socket), kept.schemes});
  socket_files_ = state.socket_files;
}

}  // namespace bulkhead::supervisor
