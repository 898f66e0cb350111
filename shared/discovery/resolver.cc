#include "shared/discovery/resolver.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <ares.h>
#include <arpa/nameser.h>
#include <netdb.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "shared/base/quote.h"

namespace bulkhead::discovery {
namespace {

constexpr int kFirstTryMillis = 2000;  // It doubles at each round of the servers.
constexpr int kTries = 3;
constexpr int kPollMillis = 100;

template <typename T>
struct Answer {
  absl::StatusOr<T> Take(const std::string& name) {
    if (code == ARES_SUCCESS || code == ARES_ENOTFOUND || code == ARES_ENODATA)
      return std::move(found);
    return absl::UnavailableError(
        absl::StrCat("cannot look up ", absl::CHexEscape(name), " in DNS: ", ares_strerror(code)));
  }

  int code = ARES_ECANCELLED;
  T found;
};

void OnSrv(void* context, int code, int /*timeouts*/, unsigned char* packet, int size) {
  auto& answer = *static_cast<Answer<std::vector<SrvRecord>>*>(context);
  ares_srv_reply* first = nullptr;
  answer.code = code == ARES_SUCCESS ? ares_parse_srv_reply(packet, size, &first) : code;
  for (const ares_srv_reply* reply = first; reply != nullptr; reply = reply->next) {
    // The root as a target says that there is no such service.
    if (reply->host[0] != '\0')
      answer.found.push_back({reply->host, reply->port, reply->priority, reply->weight});
  }
  ares_free_data(first);
}

std::string AddressText(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

void OnAddresses(void* context, int code, int /*timeouts*/, ares_addrinfo* result) {
  auto& answer = *static_cast<Answer<std::set<std::string>>*>(context);
  answer.code = code;
  if (result == nullptr) return;
  for (const ares_addrinfo_node* node = result->nodes; node != nullptr; node = node->ai_next)
    answer.found.insert(AddressText(node->ai_addr, node->ai_addrlen));
  ares_freeaddrinfo(result);
}

}  // namespace

Resolver::Resolver(ares_channeldata* channel) : channel_(channel, ares_destroy) {}

absl::StatusOr<Resolver> Resolver::Open(const std::vector<std::string>& servers) {
  ares_options options{};
  options.timeout = kFirstTryMillis;
  options.tries = kTries;
  ares_channel channel = nullptr;
  if (const int code = ares_init_options(&channel, &options, ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES);
      code != ARES_SUCCESS)
    return absl::UnavailableError(absl::StrCat("cannot set up DNS: ", ares_strerror(code)));
  Resolver resolver(channel);
  const std::string list = absl::StrJoin(servers, ",");
  if (!list.empty() && ares_set_servers_ports_csv(channel, list.c_str()) != ARES_SUCCESS) {
    return absl::InvalidArgumentError(
        absl::StrCat("the DNS servers ", QuoteAscii(list), " are not a list of IP or IP:port"));
  }
  return resolver;
}

absl::StatusOr<std::vector<SrvRecord>> Resolver::LookUpSrv(const std::string& name) {
  Answer<std::vector<SrvRecord>> answer;
  ares_search(channel_.get(), name.c_str(), ns_c_in, ns_t_srv, OnSrv, &answer);
  WaitForAnswers();
  std::sort(answer.found.begin(), answer.found.end(), [](const SrvRecord& a, const SrvRecord& b) {
    return std::tie(a.priority, a.host, a.port) < std::tie(b.priority, b.host, b.port);
  });
  return answer.Take(name);
}

absl::StatusOr<std::set<std::string>> Resolver::LookUpAddresses(const std::string& host) {
  addrinfo numeric{};
  numeric.ai_flags = AI_NUMERICHOST;
  if (addrinfo* literal = nullptr; getaddrinfo(host.c_str(), nullptr, &numeric, &literal) == 0) {
    std::set<std::string> itself = {AddressText(literal->ai_addr, literal->ai_addrlen)};
    freeaddrinfo(literal);
    return itself;
  }
  Answer<std::set<std::string>> answer;
  ares_addrinfo_hints hints{};
  hints.ai_flags = ARES_AI_NOSORT;
  ares_getaddrinfo(channel_.get(), host.c_str(), nullptr, &hints, OnAddresses, &answer);
  WaitForAnswers();
  return answer.Take(host);
}

void Resolver::WaitForAnswers() {
  for (timeval unused{}; ares_timeout(channel_.get(), nullptr, &unused) != nullptr;) {
    std::array<ares_socket_t, ARES_GETSOCK_MAXNUM> sockets{};
    const unsigned wanted = ares_getsock(channel_.get(), sockets.data(), sockets.size());
    std::vector<pollfd> waits;
    for (size_t i = 0; i < sockets.size(); ++i) {
      const int events = ((wanted >> i & 1) != 0 ? POLLIN : 0) |
                         ((wanted >> (i + sockets.size()) & 1) != 0 ? POLLOUT : 0);
      if (events != 0) waits.push_back({sockets[i], static_cast<int16_t>(events), 0});
    }
    poll(waits.data(), waits.size(), kPollMillis);
    for (const pollfd& wait : waits) {
      ares_process_fd(channel_.get(), (wait.revents & ~POLLOUT) != 0 ? wait.fd : ARES_SOCKET_BAD,
                      (wait.revents & POLLOUT) != 0 ? wait.fd : ARES_SOCKET_BAD);
    }
    ares_process_fd(channel_.get(), ARES_SOCKET_BAD, ARES_SOCKET_BAD);  // For the timeouts.
  }
}

}  // namespace bulkhead::discovery
