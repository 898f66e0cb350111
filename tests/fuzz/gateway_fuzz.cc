// The gateway: HTTP/1, JSON and WebSocket, through the real session and routes.
// Links: fuzz_conversation gateway

#include <absl/strings/str_cat.h>

#include <array>
#include <memory>

#include "proto/etcd/kv.pb.h"
#include "proto/etcd/lease.pb.h"
#include "proto/etcd/watch.pb.h"
#include "shared/api/parse.h"
#include "shared/base/check.h"
#include "shared/base/status.h"
#include "shared/gateway/gateway.h"
#include "shared/gateway/json_decoder.h"
#include "shared/gateway/json_encoder.h"
#include "shared/gateway/json_scanner.h"
#include "tests/fuzz/conversation.h"
#include "tests/fuzz/fuzz.h"

namespace bulkhead::fuzz {
namespace {

namespace pb = etcdserverpb;
using gateway::JsonScanner;

constexpr size_t kMessageBytesMax = 2000;
constexpr std::array<std::string_view, 4> kPaths = {"/v3/kv/txn", "/v3/watch", "/v3/kv/range",
                                                    "/v3beta/lease/keepalive"};

enum Step : uint8_t { kRaw, kPost, kChunk, kWebSocketFrame, kResume, kHalfClose, kSteps };

// What was read from JSON must be a message, and must survive being written and read again.
template <typename Request>
class RoundTripper : public CheckedHandler {
  using CheckedHandler::CheckedHandler;

  std::string Answer(std::string_view message) override {
    Request request;
    CHECK(ParseMessage(message, request, JsonScanner::kDepthMax));
    if (std::string json; gateway::AppendJson(message, request, json).ok()) {
      const auto again = gateway::JsonToWire(json, request);
      CHECK(again.ok() && *again == message);
    } else {
      CHECK(!ParseMessage(message, request, kRequestDepthMax));
    }
    pb::RangeResponse response;  // Every response begins with a header.
    response.mutable_header()->set_revision(static_cast<int64_t>(message.size()));
    return response.SerializeAsString();
  }
};

template <typename Request>
net::Method MethodFor(bool stream) {
  return {stream, [stream](net::Call& call) {
            return std::make_unique<RoundTripper<Request>>(call, stream, kMessageBytesMax);
          }};
}

Conversation& TheServer() {
  static EventLoop loop;
  static const net::MethodTable kMethods = {
      {"/etcdserverpb.KV/Range", MethodFor<pb::RangeRequest>(false)},
      {"/etcdserverpb.KV/Txn", MethodFor<pb::TxnRequest>(false)},
      {"/etcdserverpb.Watch/Watch", MethodFor<pb::WatchRequest>(true)},
      {"/etcdserverpb.Lease/LeaseKeepAlive", MethodFor<pb::LeaseKeepAliveRequest>(true)}};
  static const net::HttpService kService =
      gateway::WithAccessControl({.cors = {"http://a"}, .host_whitelist = {"h"}},
                                 gateway::MakeJsonService(loop, kMethods, kMessageBytesMax));
  static Conversation conversation(
      loop, {.message_bytes_max = kMessageBytesMax, .buffered_bytes_max = 24 << 10},
      {.http = &kService});
  return conversation;
}

// Where the text is split must change nothing.
void CheckScanner(std::string_view json) {
  JsonScanner whole;
  const absl::StatusOr<size_t> expected = whole.Scan(json);
  JsonScanner bytewise;
  size_t used = 0;
  absl::Status status;
  for (size_t i = 0; i < json.size() && status.ok(); ++i) {
    const absl::StatusOr<size_t> step = bytewise.Scan(json.substr(i, 1));
    status = step.status();
    used += step.value_or(0);
  }
  CHECK(status == expected.status() && bytewise.done() == whole.done());
  CHECK(!status.ok() || used == *expected);
}

std::string Post(std::string_view path, std::string_view body) {
  return absl::StrCat("POST ", ToAbsl(path),
                      " HTTP/1.1\r\nHost: h\r\nContent-Length: ", body.size(), "\r\n\r\n",
                      ToAbsl(body));
}

// Masked with zeros.
std::string WebSocketFrame(uint8_t first_byte, std::string_view payload) {
  std::string frame(1, static_cast<char>(first_byte));
  const size_t size = payload.size();
  frame += size < 126 ? std::string{static_cast<char>(0x80 | size)}
                      : std::string{'\xfe', static_cast<char>(size >> 8), static_cast<char>(size)};
  return frame.append(4, '\0').append(payload);
}

void Run(std::string_view bytes) {
  Conversation& server = TheServer();
  server.Connect();
  bool http2 = false;
  for (Input input(bytes); !input.empty();) {
    const uint64_t step = input.Choice(kSteps);
    if (step == kResume) CheckedHandler::ResumeAll();
    if (step == kHalfClose) server.HalfClose();
    if (step >= kResume) continue;
    const uint64_t number = input.Number();
    const std::string_view piece = input.Piece();
    CheckScanner(piece);
    http2 |= piece.find('*') != std::string_view::npos;
    if (step == kRaw) server.Send(piece);
    if (step == kPost) server.Send(Post(kPaths[number % kPaths.size()], piece));
    if (step == kWebSocketFrame) server.Send(WebSocketFrame(number, piece));
    if (step == kChunk) {
      server.Send(absl::StrCat(absl::Hex(piece.size()), "\r\n", ToAbsl(piece), "\r\n"));
    }
  }
  const std::string output = server.Close();
  CHECK(http2 || output.empty() || output.starts_with("HTTP/1."));
  // The handlers never fail with INTERNAL, so that would be the gateway's own fault.
  CHECK(!output.starts_with("HTTP/1.1 500"));
}

Script Then(Script script, Step step, std::string_view piece, uint64_t number = 0) {
  return script.Number(step).Number(number).Piece(piece);
}

std::vector<std::string> Seeds() {
  const std::string txn =
      R"({"compare":[{"key":"YQ==","target":"MOD","result":1,"mod_revision":"1.5e2"}],)"
      R"("success":[{"requestPut":{"key":"YQ","value":"-_8=","lease":-7,"prev_kv":true}},)"
      R"({"request_txn":{"failure":[{"request_range":{"key":"\u0059Q==","limit":null}}]}}],)"
      R"("unknown":[{"a":[false,0.1E-2]},"\ud83d\ude00\n"]})";
  const std::string watch = R"({"create_request":{"key":"YQ==","filters":["NOPUT",1]}})";
  const Script chunked = Then({}, kRaw,
                              "POST /v3/watch HTTP/1.1\r\nHost: h:1\r\nExpect: 100-continue\r\n"
                              "Grpc-Metadata-Token: t\r\nTransfer-Encoding: chunked\r\n\r\n");
  const Script upgraded = Then(
      {}, kRaw,
      "GET /v3/watch?a=%20 HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
      "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
      "Sec-WebSocket-Protocol: Bearer, t\r\nCookie: a=b; token=\"t\"\r\n\r\n");
  const std::string pause = R"({"cancel_request":{"watch_id":112}})";  // Ends in 'p'.
  return {
      Then(Then({}, kPost, txn), kPost, R"({"key":"Zg==","sort_order":"DESCEND"})", 2),
      Then({}, kPost, R"({"ID":"98"} {"ID":102})", 3).Number(kHalfClose),
      Then(Then(Then(chunked, kChunk, watch.substr(0, 9)), kChunk, watch.substr(9)), kChunk, ""),
      Then(Then(chunked, kChunk, pause + watch).Number(kResume), kRaw, "0;x=y\r\nA: b\r\n\r\n"),
      Then(Then(Then(upgraded, kWebSocketFrame, watch, 0x81), kWebSocketFrame, "ping", 0x89),
           kWebSocketFrame, "\x03\xe8", 0x88),
      Then(Then(upgraded, kWebSocketFrame, pause, 0x02), kWebSocketFrame, txn, 0x80)
          .Number(kResume),
      Then({}, kRaw,
           "POST http://h/v3//kv/./range HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
           "OPTIONS /v3/kv/txn HTTP/1.1\r\nHost: [::1]:2\r\nOrigin: http://a\r\n\r\n"
           "HEAD /v3/watch HTTP/1.1\r\nHost: h\r\n\r\n"
           "POST /v3/kv/range HTTP/1.1\r\nHost: h\r\nGrpc-Timeout: 1H\r\n\r\n"),
      Then({}, kPost, R"({"a":)" + std::string(JsonScanner::kDepthMax, '[')),
  };
}

const Target kTarget("gateway", Run, Seeds);

}  // namespace
}  // namespace bulkhead::fuzz
