#include "shared/discovery/srv.h"

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "shared/base/quote.h"
#include "shared/base/status.h"

namespace bulkhead::discovery {
namespace {

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

bool SamePlace(const Url& a, const Url& b) {
  return a.port == b.port && absl::EqualsIgnoreCase(a.host, b.host);
}

std::string List(const std::vector<Url>& urls) {
  return absl::StrJoin(urls, ",", [](std::string* out, const Url& url) { *out += url.text; });
}

// The records that point to `own`. Host names are resolved only if none matches by name, because
// another member's name may not exist yet.
absl::StatusOr<std::vector<Url>> RecordsOf(const Url& own, const std::vector<Url>& records,
                                           Resolver& resolver) {
  std::vector<Url> found;
  for (const Url& record : records) {
    if (SamePlace(record, own)) found.push_back(record);
  }
  if (!found.empty() || own.is_unix()) return found;
  const auto ours = resolver.LookUpAddresses(own.host);
  RETURN_IF_ERROR(ours.status());
  for (const Url& record : records) {
    if (record.port != own.port) continue;
    const auto theirs = resolver.LookUpAddresses(record.host);
    RETURN_IF_ERROR(theirs.status());
    if (std::find_first_of(ours->begin(), ours->end(), theirs->begin(), theirs->end()) !=
        ours->end())
      found.push_back(record);
  }
  return found;
}

absl::StatusOr<std::set<std::string>> FindOwnUrls(const Job& job, const std::vector<Url>& records,
                                                  Resolver& resolver) {
  std::set<std::string> urls;
  for (const std::string& text : job.peer_urls) {
    const absl::StatusOr<Url> own = Url::Parse(text);
    RETURN_IF_ERROR(own.status());
    const auto found = RecordsOf(*own, records, resolver);
    RETURN_IF_ERROR(found.status());
    for (const Url& record : *found) {
      if (record.scheme != own->scheme)
        return Refuse("the SRV record for ", record.text,
                      " has a scheme mismatch with --initial-advertise-peer-urls ", text);
      urls.insert(record.text);
    }
  }
  if (urls.empty()) {
    return Refuse("cannot find local etcd member ", Quote(job.name), " in SRV records: none of ",
                  List(records), " is at ", absl::StrJoin(job.peer_urls, ","));
  }
  if (urls.size() > 1 && urls.size() < records.size()) {
    return Refuse("the SRV records ", absl::StrJoin(urls, ","),
                  " are all this member's, but the others would count each as a member; keep one");
  }
  return urls;
}

// Whoever can forge a DNS answer could otherwise name a host of their own, with a valid
// certificate.
absl::Status CheckWithinDomain(const std::vector<Url>& records, const std::string& domain) {
  const std::string suffix = absl::StrCat(".", absl::StripSuffix(domain, "."));
  for (const Url& record : records) {
    if (record.is_secure() && !absl::EndsWithIgnoreCase("." + record.host, suffix))
      return Refuse("the SRV record for ", record.text,
                    " is outside the domain, which needs --peer-trusted-ca-file");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Target>> LookUpTargets(Resolver& resolver, const std::string& service,
                                                  const std::string& name,
                                                  const std::string& domain) {
  std::vector<Target> targets;
  std::vector<std::string> asked;
  for (const bool secure : {true, false}) {
    asked.push_back(absl::StrCat("_", service, secure ? "-ssl" : "", name.empty() ? "" : "-", name,
                                 "._tcp.", domain));
    const auto records = resolver.LookUpSrv(asked.back());
    RETURN_IF_ERROR(records.status());
    for (const SrvRecord& record : *records) {
      const absl::StatusOr<Url> url =
          Url::Parse(absl::StrCat(secure ? "https" : "http", "://", record.host, ":", record.port));
      RETURN_IF_ERROR(url.status());
      if (std::none_of(targets.begin(), targets.end(),
                       [&](const Target& seen) { return SamePlace(seen.url, *url); }))
        targets.push_back({*url, record.priority, record.weight});
    }
  }
  if (targets.empty())
    return absl::NotFoundError("there is no SRV record for " +
                               absl::CHexEscape(absl::StrJoin(asked, " or ")));
  return targets;
}

absl::StatusOr<std::vector<Url>> LookUpService(Resolver& resolver, const std::string& service,
                                               const std::string& name, const std::string& domain) {
  const auto targets = LookUpTargets(resolver, service, name, domain);
  RETURN_IF_ERROR(targets.status());
  std::vector<Url> urls;
  for (const Target& target : *targets) urls.push_back(target.url);
  return urls;
}

absl::StatusOr<Members> FindMembersInDns(const Job& job) {
  const Options& options = job.options;
  absl::StatusOr<Resolver> resolver = Resolver::Open(options.dns_servers);
  RETURN_IF_ERROR(resolver.status());
  const auto records =
      LookUpService(*resolver, "etcd-server", options.srv_name, options.srv_domain);
  RETURN_IF_ERROR(records.status());
  if (job.trusts_public_authorities)
    RETURN_IF_ERROR(CheckWithinDomain(*records, options.srv_domain));
  const auto own = FindOwnUrls(job, *records, *resolver);
  RETURN_IF_ERROR(own.status());
  Members members;
  members[job.name].assign(own->begin(), own->end());
  int number = 0;
  for (const Url& record : *records) {
    if (own->contains(record.text)) continue;
    while (members.contains(absl::StrCat(number))) ++number;
    members[absl::StrCat(number)] = {record.text};
  }
  return members;
}

}  // namespace bulkhead::discovery
