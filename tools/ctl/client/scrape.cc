#include "tools/ctl/client/scrape.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <netdb.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <csignal>

#include "shared/base/fd.h"
#include "shared/dial/ssl_client.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {
namespace {

constexpr size_t kReplyBytesMax = size_t{64} << 20;

absl::StatusOr<Fd> Dial(const sockaddr* address, socklen_t size, Duration timeout) {
  Fd fd(socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval limit = absl::ToTimeval(absl::FromChrono(timeout));
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(fd.get(), SOL_SOCKET, option, &limit, sizeof limit);
  if (connect(fd.get(), address, size) != 0) return ErrnoError("cannot connect");
  return fd;
}

absl::StatusOr<Fd> Dial(const Url& url, Duration timeout) {
  if (url.is_unix()) {
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    url.host.copy(address.sun_path, sizeof address.sun_path - 1);
    return Dial(reinterpret_cast<const sockaddr*>(&address), sizeof address, timeout);
  }
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int error = getaddrinfo(url.host.c_str(), std::to_string(url.port).c_str(), &hints, &found);
  if (error != 0) return absl::UnavailableError(gai_strerror(error));
  absl::StatusOr<Fd> fd;
  for (const addrinfo* each = found; each != nullptr && !fd.ok(); each = each->ai_next)
    fd = Dial(each->ai_addr, each->ai_addrlen, timeout);
  freeaddrinfo(found);
  return fd;
}

absl::StatusOr<std::unique_ptr<dial::SslClient>> Secure(const Target& target, const Url& url) {
  const ConnectionFlags& flags = target.flags;
  std::string name = url.is_unix() ? "localhost" : url.host;
  if (!target.server_name.empty()) name = target.server_name;
  return dial::SslClient::Make(
      {flags.cert, flags.key, flags.cacert, flags.insecure_skip_tls_verify}, {name});
}

// HTTP/1.0, so that the body is simply what comes before the connection closes.
absl::StatusOr<std::string> Get(const Target& target, const std::string& endpoint, Scrape& scrape) {
  (void)signal(SIGPIPE, SIG_IGN);  // OpenSSL writes without MSG_NOSIGNAL.
  const Duration timeout = target.flags.CommandTimeout();
  const TimePoint deadline = Clock::now() + timeout;
  ASSIGN_OR_RETURN(url, target.UrlOf(endpoint));
  ASSIGN_OR_RETURN(fd, Dial(url, timeout));
  std::unique_ptr<dial::SslClient> secure;
  BIO* chain = BIO_new_socket(fd.get(), BIO_NOCLOSE);
  const absl::Cleanup free_chain = [&chain] { BIO_free_all(chain); };
  if (url.is_secure()) {
    ASSIGN_OR_RETURN(client, Secure(target, url));
    secure = std::move(client);
    BIO* filter = BIO_new(BIO_f_ssl());
    BIO_set_ssl(filter, secure->ssl(), BIO_NOCLOSE);
    chain = BIO_push(filter, chain);
  }
  const std::string request = absl::StrCat(
      "GET /metrics HTTP/1.0\r\nHost: ",
      url.is_unix() ? "localhost" : url.text.substr(url.scheme.size() + 3), "\r\n\r\n");
  std::string reply;
  std::array<char, 16384> buffer;
  int size = BIO_puts(chain, request.c_str());
  while (size > 0 && reply.size() < kReplyBytesMax && Clock::now() < deadline) {
    size = BIO_read(chain, buffer.data(), buffer.size());
    if (size > 0) reply.append(buffer.data(), static_cast<size_t>(size));
  }
  if (secure && secure->expiry()) scrape.certificate_expiry = *secure->expiry();
  if (size > 0 || BIO_should_retry(chain))
    return absl::DeadlineExceededError("no whole answer in time");
  const size_t body = reply.find("\r\n\r\n");
  if (size < 0 || body == std::string::npos)
    return absl::UnavailableError(secure ? "TLS: " + secure->TakeError() : "no HTTP answer");
  const std::string status_line = reply.substr(0, reply.find('\r'));
  if (status_line.find(" 200") == std::string::npos)
    return absl::UnavailableError("the answer was " + GoQuote(status_line));
  return reply.substr(body + 4);
}

// name{label="value",...} number
void AddLine(std::string_view line, Scrape& scrape) {
  const size_t name_end = line.find_first_of("{ ");
  if (line.starts_with('#') || name_end == std::string_view::npos) return;
  const std::string name(line.substr(0, name_end));
  line.remove_prefix(name_end);
  Sample sample;
  while (line.starts_with('{') || line.starts_with(',')) {
    const size_t equals = line.find('=');
    if (equals == std::string_view::npos) break;
    const std::string label(line.substr(1, equals - 1));
    line.remove_prefix(equals + 1);
    sample.labels[label] = TakeQuoted(line).value_or("");
  }
  if (absl::SimpleAtod(ToAbsl(line.substr(line.rfind(' ') + 1)), &sample.value))
    scrape.metrics[name].push_back(std::move(sample));
}

}  // namespace

std::string Sample::Label(const std::string& name) const {
  const auto found = labels.find(name);
  return found == labels.end() ? "" : found->second;
}

Scrape Scrape::Fetch(const Target& target, const std::string& endpoint) {
  Scrape scrape;
  const absl::StatusOr<std::string> text = Get(target, endpoint, scrape);
  scrape.status = text.status();
  if (!text.ok()) return scrape;
  for (const absl::string_view line : absl::StrSplit(*text, '\n')) AddLine(ToStd(line), scrape);
  return scrape;
}

const std::vector<Sample>& Scrape::Samples(const std::string& name) const {
  static const std::vector<Sample> kNone;
  const auto found = metrics.find(name);
  return found == metrics.end() ? kNone : found->second;
}

std::optional<double> Scrape::Value(const std::string& name) const {
  std::optional<double> sum;
  for (const Sample& sample : Samples(name)) sum = sum.value_or(0) + sample.value;
  return sum;
}

void Scrape::KeepOnlySince(const Scrape& earlier) {
  // A member that has restarted meanwhile has counted from zero.
  const std::string start = "process_start_time_seconds";
  if (std::abs(Value(start).value_or(0) - earlier.Value(start).value_or(0)) > 1) return;
  for (auto& [name, samples] : metrics) {
    if (!name.ends_with("_bucket")) continue;
    std::map<std::map<std::string, std::string>, double> before;
    for (const Sample& sample : earlier.Samples(name)) before[sample.labels] = sample.value;
    for (Sample& sample : samples) sample.value -= before[sample.labels];
  }
}

std::map<std::string, double> Scrape::Percentile99(const std::string& histogram,
                                                   const std::string& label) const {
  std::map<std::string, std::map<double, double>> counts;  // By label, then by upper bound.
  for (const Sample& sample : Samples(histogram + "_bucket")) {
    if (double bound = 0; absl::SimpleAtod(sample.Label("le"), &bound))
      counts[sample.Label(label)][bound] += sample.value;
  }
  std::map<std::string, double> percentiles;
  for (const auto& [name, buckets] : counts) {
    const double total = buckets.rbegin()->second;
    const double rank = std::max(1.0, std::min(0.99 * total, total - 1));
    double floor = 0;
    double below = 0;
    for (const auto& [bound, count] : buckets) {
      if (count >= rank && count > below) {
        percentiles[name] =
            std::isinf(bound) ? floor : floor + (bound - floor) * (rank - below) / (count - below);
        break;
      }
      floor = bound;
      below = count;
    }
  }
  return percentiles;
}

}  // namespace bulkhead::ctl
