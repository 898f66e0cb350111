// gRPC framing: whatever follows a client's preface, through the real HTTP/2 session.
// Links: fuzz_conversation

#include <map>
#include <memory>

#include "shared/base/check.h"
#include "tests/fuzz/conversation.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/http2_frames.h"

namespace bulkhead::fuzz {
namespace {

constexpr size_t kMessageBytesMax = 3000;
constexpr size_t kFrameHeaderBytes = 9;

// nghttp2 gives libFuzzer no coverage to steer by, so most steps make a well-formed frame.
enum Step : uint8_t { kRaw, kFrame, kOpen, kMessage, kGzip, kSend, kResume, kHalfClose, kSteps };

// An answer is its request twice over, so that it vouches for itself.
class Doubler : public CheckedHandler {
  using CheckedHandler::CheckedHandler;
  std::string Answer(std::string_view message) override {
    return std::string(message).append(message);
  }
};

Conversation& TheServer() {
  static EventLoop loop;
  static const net::MethodTable kMethods = [] {
    net::MethodTable methods;
    for (const bool stream : {false, true}) {
      methods[stream ? "/t.T/Stream" : "/t.T/Unary"] = {stream, [stream](net::Call& call) {
                                                          return std::make_unique<Doubler>(
                                                              call, stream, kMessageBytesMax);
                                                        }};
    }
    return methods;
  }();
  static Conversation conversation(loop,
                                   {.message_bytes_max = kMessageBytesMax,
                                    .concurrent_streams_max = 16,
                                    .stream_window_bytes = 8 << 10,
                                    .ping_interval_min = std::chrono::hours(1),
                                    .streams_max = 20,
                                    .buffered_bytes_max = 40 << 10,
                                    .turn_work_max = 3000},
                                   {.grpc = &kMethods});
  return conversation;
}

void CheckAnswers(std::string_view data) {
  while (data.size() >= net::kMessagePrefixBytes) {
    const size_t size = net::MessageSize(data);
    CHECK(data[0] == 0 && size % 2 == 0 && size <= 2 * kMessageBytesMax);
    data.remove_prefix(net::kMessagePrefixBytes);
    if (data.size() < size) return;  // The client's window was shut, or it reset the stream.
    CHECK(data.substr(0, size / 2) == data.substr(size / 2, size / 2));
    data.remove_prefix(size);
  }
}

// The server must speak whole frames, and on each stream headers, answers and trailers in order.
void CheckOutput(std::string_view output) {
  struct Stream {
    bool begun = false;
    bool ended = false;
    std::string data;
  };
  std::map<uint32_t, Stream> streams;
  while (!output.empty()) {
    CHECK(output.size() >= kFrameHeaderBytes);
    const size_t size = test::Number(output) >> 8;
    CHECK(output.size() >= kFrameHeaderBytes + size);
    Stream& stream = streams[test::Number(output.substr(5, 4))];
    if (output[3] == NGHTTP2_HEADERS || output[3] == NGHTTP2_DATA) {
      CHECK(!stream.ended && (stream.begun || output[3] == NGHTTP2_HEADERS));
      if (output[3] == NGHTTP2_DATA) stream.data += output.substr(kFrameHeaderBytes, size);
      stream.begun = true;
      stream.ended = (output[4] & NGHTTP2_FLAG_END_STREAM) != 0;
    }
    output.remove_prefix(kFrameHeaderBytes + size);
  }
  for (const auto& [id, stream] : streams) CheckAnswers(stream.data);
}

std::string Compressed(Input& input) {
  std::string plain(input.Piece());
  plain.insert(0, input.Choice(2 * kMessageBytesMax), 'z');
  std::string message = test::GzipMessage(plain);
  const auto unpacked = net::Gunzip(message.substr(net::kMessagePrefixBytes), kMessageBytesMax);
  CHECK(plain.size() > kMessageBytesMax ? absl::IsResourceExhausted(unpacked.status())
                                        : unpacked.ok() && *unpacked == plain);
  return message;
}

std::string NextFrame(uint64_t step, Input& input) {
  const auto stream = static_cast<uint32_t>(input.Number());
  if (step == kOpen) {
    const std::string method = input.Choice(2) == 0 ? "Unary" : "Stream";
    const std::string name(input.Piece());
    return test::Open(stream, method, {{name, std::string(input.Piece())}});
  }
  const auto flags = static_cast<uint8_t>(input.Number());
  if (step == kFrame) {
    const auto type = static_cast<uint8_t>(input.Number());
    return test::FrameText(type, flags, stream, std::string(input.Piece()));
  }
  return test::FrameText(
      NGHTTP2_DATA, flags, stream,
      step == kGzip ? Compressed(input) : test::Message(std::string(input.Piece())));
}

void Run(std::string_view bytes) {
  Conversation& server = TheServer();
  server.Connect();
  std::string unsent = test::Preface();
  for (Input input(bytes); !input.empty();) {
    const uint64_t step = input.Choice(kSteps);
    if (step == kRaw) {
      unsent += input.Piece();
    } else if (step == kSend) {
      const size_t size = unsent.size() - input.Choice(unsent.size() + 1);
      server.Send(unsent.substr(0, size));
      unsent.erase(0, size);
    } else if (step == kResume) {
      CheckedHandler::ResumeAll();
    } else if (step == kHalfClose) {
      server.HalfClose();
    } else {
      unsent += NextFrame(step, input);
    }
  }
  server.Send(unsent);
  const std::string output = server.Close();
  // A preface that is cut short may be taken for HTTP/1.
  if (!output.starts_with("HTTP/")) CheckOutput(output);
}

Script Opening(bool stream, std::string_view name = "token", std::string_view value = "secret") {
  return Script().Number(kOpen).Number(1).Number(stream ? 1 : 0).Piece(name).Piece(value);
}

Script Then(Script script, std::string_view message, bool last) {
  return script.Number(kMessage).Number(1).Number(last ? 1 : 0).Piece(message);
}

Script Frame(Script script, int type, uint32_t stream, std::string_view payload, int flags = 0) {
  return script.Number(kFrame).Number(stream).Number(flags).Number(type).Piece(payload);
}

std::vector<std::string> Seeds() {
  using test::BigEndian;
  const Script zipped = Opening(true, "grpc-encoding", "gzip");
  const Script paused = Then(Then(Opening(true), "stop", false), "later", true);
  const std::string block = test::Open(1, "Unary").substr(kFrameHeaderBytes);
  const std::string no_window = std::string("\0\4", 2) + BigEndian(3);
  return {
      Then(Opening(false), "hello", true).Number(kSend).Number(3),
      Then(Opening(false, "grpc-timeout", "5S"), "half \xe2\x82 of", true),
      Then(Then(Opening(true), "a crumb", false), "", true)
          .Number(kSend)
          .Number(0)
          .Number(kHalfClose),
      Script(paused).Number(kSend).Number(0).Number(kResume),
      Frame(paused, NGHTTP2_RST_STREAM, 1, BigEndian(NGHTTP2_CANCEL)),
      Script(zipped).Number(kGzip).Number(1).Number(1).Piece("packed").Number(kMessageBytesMax - 6),
      Script(zipped).Number(kGzip).Number(1).Number(0).Piece("a bomb").Number(kMessageBytesMax),
      Frame(zipped, NGHTTP2_DATA, 1, test::GzipMessage("one") + test::GzipMessage("two")),
      Frame(Frame(Opening(false), NGHTTP2_DATA, 1, test::Message("split").substr(0, 7)),
            NGHTTP2_DATA, 1, "lit", NGHTTP2_FLAG_END_STREAM),
      Then(Frame(Frame({}, NGHTTP2_HEADERS, 1, block.substr(0, 9)), NGHTTP2_CONTINUATION, 1,
                 block.substr(9), NGHTTP2_FLAG_END_HEADERS),
           "continued", true),
      Frame(Then(Frame(Opening(true), NGHTTP2_SETTINGS, 0, no_window), "held", false)
                .Number(kSend)
                .Number(0),
            NGHTTP2_WINDOW_UPDATE, 1, BigEndian(100)),
      Frame(Opening(true), NGHTTP2_GOAWAY, 0, BigEndian(0) + BigEndian(0)),
      Script().Number(kRaw).Piece(test::Ping() + test::Ping() + test::Ping() + test::Ping()),
      Then(Opening(false, ":path", "/t.T/Nothing"), "", true),
      Then(Opening(false, "content-type", "text/plain"), "", true),
  };
}

const Target kTarget("grpc", Run, Seeds);

}  // namespace
}  // namespace bulkhead::fuzz
