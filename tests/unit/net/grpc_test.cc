// The server as gRPC's own client sees it.

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <gtest/gtest.h>

#include <random>

#include "tests/support/support.h"
#include "tests/unit/net/harness.h"
#include "tests/unit/net/test_methods.h"

namespace bulkhead::test {
namespace {

grpc::ByteBuffer ToBuffer(const std::string& text) {
  const grpc::Slice slice(text);
  return {&slice, 1};
}

std::string ToText(const grpc::ByteBuffer& buffer) {
  grpc::Slice slice;
  if (!buffer.DumpToSingleSlice(&slice).ok()) return "";
  return {slice.begin(), slice.end()};
}

// One call, a step at a time.
class Stream {
 public:
  Stream(grpc::GenericStub& stub, const std::string& path,
         const std::function<void(grpc::ClientContext&)>& prepare = nullptr) {
    if (prepare) prepare(context);
    call_ = stub.PrepareCall(&context, path, &queue_);
    call_->StartCall(this);
    Wait();
  }

  bool Write(const std::string& text) {
    call_->Write(ToBuffer(text), this);
    return Wait();
  }

  void HalfClose() {
    call_->WritesDone(this);
    Wait();
  }

  std::optional<std::string> Read() {
    grpc::ByteBuffer buffer;
    call_->Read(&buffer, this);
    return Wait() ? std::optional(ToText(buffer)) : std::nullopt;
  }

  grpc::Status Finish() {
    grpc::Status status;
    call_->Finish(&status, this);
    Wait();
    return status;
  }

  grpc::ClientContext context;

 private:
  bool Wait() {
    void* tag = nullptr;
    bool ok = false;
    return queue_.Next(&tag, &ok) && ok;
  }

  grpc::CompletionQueue queue_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
};

class GrpcTest : public testing::Test {
 protected:
  struct Result {
    std::string response;
    grpc::Status status;
  };

  GrpcTest() {
    server_.methods = methods_.Table();
    server_.Start();
    Dial("127.0.0.1:" + std::to_string(server_.port));
  }

  void Dial(const std::string& target) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetMaxReceiveMessageSize(-1);
    stub_.emplace(grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments));
  }

  Result Call(const std::string& path, const std::string& request,
              const std::function<void(grpc::ClientContext&)>& prepare = nullptr) {
    Stream stream(*stub_, path, prepare);
    if (stream.Write(request)) stream.HalfClose();
    std::string response;
    while (const auto message = stream.Read()) response += *message;
    return {response, stream.Finish()};
  }

  TestMethods methods_;
  TestServer server_;
  std::optional<grpc::GenericStub> stub_;
};

TEST_F(GrpcTest, EchoesEverySizeUpToTheLimit) {
  for (const uint64_t seed : Seeds(1)) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    for (const size_t size : {0, 1, 16'379, 16'384, 70'000, 300'000, 2 << 20}) {
      std::string request(size, 0);
      for (char& c : request) c = static_cast<char>(random());
      const Result result = Call("/t.T/Echo", request);
      EXPECT_TRUE(result.status.ok()) << result.status.error_message();
      EXPECT_TRUE(result.response == request) << size;
    }
  }
  EXPECT_TRUE(Eventually([&] { return methods_.live == 0; }));
}

TEST_F(GrpcTest, KeepsReadingPastEveryWindow) {
  Stream stream(*stub_, "/t.T/Chat");
  const std::string message(1 << 20, 'm');
  for (int i = 0; i < 80; ++i) {
    ASSERT_TRUE(stream.Write(message));
    ASSERT_TRUE(stream.Read() == message);
  }
  stream.HalfClose();
  EXPECT_TRUE(stream.Finish().ok());
}

TEST_F(GrpcTest, ServesUnixSockets) {
  const TempDir directory;
  const std::string path = directory.path() + "/socket";
  server_.Run([&] { server_.server->Serve(ListenOnPath(path), {.grpc = &server_.methods}); });
  Dial("unix:" + path);
  EXPECT_EQ(Call("/t.T/Echo", "hello").response, "hello");
}

TEST_F(GrpcTest, RefusesAnOversizedMessage) {
  for (const char* path : {"/t.T/Echo", "/t.T/Chat"}) {
    const Result result = Call(path, std::string(3 << 20, 'x'));
    EXPECT_EQ(result.status.error_code(), grpc::RESOURCE_EXHAUSTED);
    EXPECT_EQ(result.status.error_message(),
              "grpc: received message larger than max (3145728 vs. 2097152)");
  }
  EXPECT_EQ(methods_.messages, 0);
}

TEST_F(GrpcTest, BoundsGzipAfterDecompression) {
  const auto gzip = [](grpc::ClientContext& context) {
    context.set_compression_algorithm(GRPC_COMPRESS_GZIP);
  };
  const std::string largest(2 << 20, 'z');
  EXPECT_TRUE(Call("/t.T/Echo", largest, gzip).response == largest);
  const Result result = Call("/t.T/Echo", largest + "z", gzip);
  EXPECT_EQ(result.status.error_code(), grpc::RESOURCE_EXHAUSTED);
  EXPECT_EQ(result.status.error_message(),
            "grpc: received message after decompression larger than max 2097152");
}

TEST_F(GrpcTest, NamesWhatIsUnknown) {
  const Result method = Call("/t.T/Nope", "");
  EXPECT_EQ(method.status.error_code(), grpc::UNIMPLEMENTED);
  EXPECT_EQ(method.status.error_message(), "unknown method Nope for service t.T");
  EXPECT_EQ(Call("/t.U/Echo", "").status.error_message(), "unknown service t.U");
}

TEST_F(GrpcTest, CarriesAnyErrorText) {
  const std::string text = " 100% of ключ\r\nx: y ";
  const Result result = Call("/t.T/Fail", text);
  EXPECT_EQ(result.status.error_code(), grpc::NOT_FOUND);
  EXPECT_EQ(result.status.error_message(), text);
  EXPECT_EQ(Call("/t.T/Fail", std::string(100'000, '\n')).status.error_code(), grpc::NOT_FOUND);
}

TEST_F(GrpcTest, GivesTheFirstValueOfMetadata) {
  const auto tokens = [](grpc::ClientContext& context) {
    context.AddMetadata("token", "first");
    context.AddMetadata("token", "second");
  };
  EXPECT_EQ(Call("/t.T/Metadata", "token", tokens).response, "first");
  EXPECT_EQ(Call("/t.T/Metadata", "token").response, "(absent)");
}

TEST_F(GrpcTest, WritesAMessageInPieces) {
  EXPECT_EQ(Call("/t.T/Pieces", "abc").response, "abcabcabc");
  const Result cut = Call("/t.T/Pieces", "cut");
  EXPECT_EQ(cut.status.error_code(), grpc::INTERNAL);
  EXPECT_EQ(cut.response, "");
}

TEST_F(GrpcTest, CancellingDestroysTheHandler) {
  Stream stream(*stub_, "/t.T/Chat");
  stream.Write("hello");
  EXPECT_EQ(stream.Read(), "hello");
  EXPECT_EQ(methods_.live, 1);
  stream.context.TryCancel();
  EXPECT_EQ(stream.Finish().error_code(), grpc::CANCELLED);
  EXPECT_TRUE(Eventually([&] { return methods_.live == 0; }));
}

TEST_F(GrpcTest, StreamsAtTheReadersPace) {
  const Result result = Call("/t.T/Flood", "2000");
  EXPECT_TRUE(result.status.ok());
  EXPECT_EQ(result.response.size(), 2000 * TestMethods::kFloodBytes);
}

TEST_F(GrpcTest, DrainEndsOpenCallsWithUnavailable) {
  Stream stream(*stub_, "/t.T/Chat");
  stream.Write("hello");
  EXPECT_EQ(stream.Read(), "hello");
  std::atomic<bool> drained = false;
  server_.Run([&] {
    server_.server->Drain(std::chrono::milliseconds(10), [&] {
      server_.server.reset();
      drained = true;
    });
  });
  EXPECT_EQ(stream.Read(), std::nullopt);
  EXPECT_EQ(stream.Finish().error_code(), grpc::UNAVAILABLE);
  EXPECT_TRUE(Eventually([&] { return drained.load(); }));
  EXPECT_EQ(methods_.live, 0);
}

}  // namespace
}  // namespace bulkhead::test
