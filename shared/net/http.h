#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace bulkhead::net {

class Account;

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

// Decodes %XX. A "%" that begins no such escape stands for itself.
std::string PercentDecode(std::string_view text);

struct HttpRequest {
  // The first value of a header, by its lower-case name.
  std::optional<std::string_view> Header(std::string_view name) const;
  // Whether a header that is a comma-separated list has this item, in any case.
  bool HasToken(std::string_view name, std::string_view token) const;
  // Every value of a query parameter, decoded. One without "=" has an empty value. As in Go, one
  // with ";" or a malformed escape is skipped.
  std::vector<std::string> Query(std::string_view name) const;
  bool ExpectsContinue() const { return HasToken("expect", "100-continue"); }
  // Sets the paths and the query, once the method is set, and `host` if the target names one.
  // Returns false if it is malformed.
  bool SetTarget(std::string_view target, std::string& host);

  std::string method;
  std::string path;      // Decoded, without the query.
  std::string raw_path;  // As sent.
  std::string query;     // As sent, without the "?".
  HttpHeaders headers;   // Names are in lower case.
  bool is_tls = false;
  std::string common_name;  // The common name of the client's verified certificate, or empty.
};

// One plain HTTP request and its response. It keeps the rules of Call: no method calls the handler
// back, and after the response ends the handler hears nothing more and is destroyed later.
class HttpExchange {
 public:
  virtual ~HttpExchange() = default;

  virtual const HttpRequest& request() const = 0;
  // The account of the exchange's connection.
  virtual Account& account() const = 0;
  // Adds a header to the response, before it begins.
  virtual void AddHeader(std::string name, std::string value) = 0;

  // A whole response.
  virtual void Respond(int status, std::string_view content_type, std::string_view body) = 0;

  // A response of unknown length: each Write is one chunk.
  virtual void BeginResponse(int status, std::string_view content_type) = 0;
  virtual void Write(std::string_view chunk) = 0;
  virtual bool HasRoom() = 0;
  virtual size_t UnsentBytes() const { return 0; }
  virtual void EndResponse() = 0;
  // Ends it so that the client can tell that it is incomplete.
  virtual void AbortResponse() = 0;

  virtual void PauseReading(bool paused) = 0;

  // Answers 101, and hands the connection to another protocol: from then on OnBody and Write carry
  // its raw bytes, and EndResponse closes it.
  virtual void SwitchProtocols(std::string_view protocol) = 0;
};

// Serves one exchange. The exchange owns its handler and outlives it.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  virtual void OnBody(std::string_view /*bytes*/) {}
  virtual void OnBodyEnd() {}
  virtual void OnRoom() {}
  // The server is draining and its grace period is over. Unless the handler ends its response now,
  // the response is cut off.
  virtual void OnShutdown() {}
};

// Called once the headers have arrived. May respond at once and return null.
using HttpService = std::function<std::unique_ptr<HttpHandler>(HttpExchange&)>;

}  // namespace bulkhead::net
