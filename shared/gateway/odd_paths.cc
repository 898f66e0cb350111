#include "shared/gateway/odd_paths.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "shared/gateway/plain_error.h"

namespace bulkhead::gateway {
namespace {

// The result begins with one slash, so that no client takes it for another host.
std::string Clean(const std::string& path) {
  std::vector<absl::string_view> kept;
  for (const absl::string_view segment : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    if (segment == ".." && !kept.empty()) kept.pop_back();
    if (segment != ".." && segment != ".") kept.push_back(segment);
  }
  return absl::StrCat("/", absl::StrJoin(kept, "/"),
                      !kept.empty() && path.ends_with('/') ? "/" : "");
}

}  // namespace

void Redirect(net::HttpExchange& exchange, const std::string& path) {
  const net::HttpRequest& request = exchange.request();
  // A browser reads a backslash as a slash.
  const std::string location = absl::StrCat(absl::StrReplaceAll(path, {{"\\", "%5C"}}),
                                            request.query.empty() ? "" : "?", request.query);
  exchange.AddHeader("Location", location);
  if (request.method != "GET" && request.method != "HEAD") return exchange.Respond(307, "", "");
  const std::string link = absl::StrReplaceAll(
      location, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&#34;"}, {"'", "&#39;"}});
  exchange.Respond(307, "text/html; charset=utf-8",
                   absl::StrCat("<a href=\"", link, "\">Temporary Redirect</a>.\n\n"));
}

bool AnswerOddPath(net::HttpExchange& exchange) {
  const net::HttpRequest& request = exchange.request();
  const std::string& path = request.raw_path;
  const std::string clean = Clean(path);
  const bool is_api = path.starts_with("/v3/") || path.starts_with("/v3beta/");
  if (path == "*") {
    exchange.Respond(400, "", "");
  } else if (clean != path && request.method != "CONNECT") {
    Redirect(exchange, clean);
  } else if (!is_api && (absl::StrContains(path, "%2F") || absl::StrContains(path, "%2f"))) {
    // An escaped slash does not separate segments, except in the JSON API.
    RespondPlainError(exchange, 404, "404 page not found\n");
  } else {
    return false;
  }
  return true;
}

}  // namespace bulkhead::gateway
