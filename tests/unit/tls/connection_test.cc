#include <gmock/gmock.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <gtest/gtest.h>
#include <openssl/ssl.h>

#include <fstream>
#include <future>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "shared/dial/credentials.h"
#include "shared/tls/self_signed.h"
#include "shared/tls/stream.h"
#include "shared/tls/x509.h"
#include "tests/support/support.h"
#include "tests/unit/net/harness.h"

namespace bulkhead::tls {
namespace {

const SelfSigned& Ours() {
  static const SelfSigned kPair = MakeSelfSigned({"127.0.0.1"}, absl::Hours(48));
  return kPair;
}

// OpenSSL's client and our stream, joined through memory.
class Conversation {
 public:
  Conversation(ServerContext& context, int version)
      : stream(context, -1, nullptr), settings_(SSL_CTX_new(TLS_client_method())) {
    SSL_CTX_set_max_proto_version(settings_.get(), version);
    client.reset(SSL_new(settings_.get()));
    SSL_set_bio(client.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_connect_state(client.get());
    for (int i = 0; i < 3; ++i) {
      SSL_do_handshake(client.get());
      Deliver(TakeSent());
    }
  }

  std::string TakeSent() {
    std::string bytes(BIO_ctrl_pending(SSL_get_wbio(client.get())), '\0');
    BIO_read(SSL_get_wbio(client.get()), bytes.data(), static_cast<int>(bytes.size()));
    return bytes;
  }

  void Deliver(std::string_view bytes) {
    std::vector<char> plain(bytes.size() + Stream::kHeldBytesMax);
    std::string answer;
    heard.append(plain.data(), stream.Decrypt(bytes, plain, answer));
    BIO_write(SSL_get_rbio(client.get()), answer.data(), static_cast<int>(answer.size()));
  }

  Stream stream;
  Owned<SSL, SSL_free> client;
  std::string heard;

 private:
  Owned<SSL_CTX, SSL_CTX_free> settings_;
};

class TlsConnectionTest : public testing::Test {
 protected:
  TlsConnectionTest() { EXPECT_OK(context_->Load({.cert = Ours().cert, .key = Ours().key})); }
  ~TlsConnectionTest() override {
    if (port_ != 0) server_.Run([this] { server_.server.reset(); });
  }

  void Serve(const net::ServerOptions& options = {}) {
    server_.Start(options);
    Fd listener = test::ListenOnLoopback();
    port_ = test::PortOf(listener);
    server_.Run([&] { server_.server->Serve(std::move(listener), {.tls = &*context_}); });
  }

  // The port serves no method, so UNIMPLEMENTED shows that the call arrived.
  grpc::Status Call(const dial::TlsOptions& options, const std::string& host = "127.0.0.1") {
    const auto credentials = dial::Credentials::Read(options);
    if (!credentials.ok()) return {grpc::ABORTED, std::string(credentials.status().message())};
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetSslTargetNameOverride(host);
    grpc::GenericStub stub(grpc::CreateCustomChannel("ipv4:127.0.0.1:" + std::to_string(port_),
                                                     credentials->secure(), arguments));
    grpc::ClientContext context;
    const grpc::Slice empty;
    const grpc::ByteBuffer request(&empty, 1);
    grpc::ByteBuffer response;
    std::promise<grpc::Status> done;
    stub.UnaryCall(&context, "/t.T/M", {}, &request, &response,
                   [&](const grpc::Status& status) { done.set_value(status); });
    return done.get_future().get();
  }

  test::TestServer server_;
  std::optional<ServerContext> context_{std::in_place, server_.loop, TlsConfig(), Side::kClient};
  uint16_t port_ = 0;
};

TEST_F(TlsConnectionTest, YieldsAllThatWasSentHoweverItIsSplitAndNothingPastDamage) {
  for (const uint64_t seed : test::Seeds(40)) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    Conversation talk(*context_, seed % 2 == 0 ? TLS1_2_VERSION : TLS1_3_VERSION);
    std::string said;
    for (int i = 0; i < 8; ++i) {
      const std::string piece(1 + random() % 40'000, static_cast<char>(random()));
      ASSERT_GT(SSL_write(talk.client.get(), piece.data(), static_cast<int>(piece.size())), 0);
      said += piece;
      if (seed % 2 == 1) SSL_key_update(talk.client.get(), SSL_KEY_UPDATE_REQUESTED);
    }
    std::string sent = talk.TakeSent();
    const bool damaged = seed % 4 >= 2;
    if (damaged) sent[random() % (sent.size() / 2)] ^= 0x40;
    for (std::string_view rest = sent; !rest.empty();) {
      const std::string_view part = rest.substr(0, 1 + random() % (1 << random() % 17));
      talk.Deliver(part);
      rest.remove_prefix(part.size());
    }
    EXPECT_EQ(talk.stream.refused(), damaged);
    EXPECT_EQ(talk.heard.size() == said.size(), !damaged);
    EXPECT_TRUE(said.starts_with(talk.heard));
  }
}

TEST_F(TlsConnectionTest, DoesNotRenegotiate) {
  Conversation talk(*context_, TLS1_2_VERSION);
  ASSERT_EQ(SSL_renegotiate(talk.client.get()), 1);
  SSL_do_handshake(talk.client.get());
  talk.Deliver(talk.TakeSent());
  EXPECT_NE(SSL_do_handshake(talk.client.get()), 1);
  EXPECT_EQ(TakeError(), "no renegotiation");
}

TEST_F(TlsConnectionTest, OneTurnTakesFewHandshakesAndAllOpenConnections) {
  Conversation open(*context_, TLS1_3_VERSION);
  int admitted = 0;
  for (int i = 0; i < 100; ++i) admitted += Stream(*context_, -1, nullptr).TakeTurn() ? 1 : 0;
  EXPECT_EQ(admitted, 8);
  EXPECT_TRUE(open.stream.TakeTurn());
}

TEST_F(TlsConnectionTest, ClosesAHandshakeThatTakesTooLong) {
  Serve({.handshake_timeout = std::chrono::milliseconds(50)});
  test::Socket socket(port_);
  socket.Send("\x16\x03\x01");
  const TimePoint began = Clock::now();
  EXPECT_EQ(socket.ReadToEnd(), "");
  EXPECT_LT(Clock::now() - began, test::kPatience / 2);
}

TEST_F(TlsConnectionTest, AToolVerifiesItsServerUnlessToldNotTo) {
  Serve();
  const test::TempDir dir;
  const std::string ca = dir.path() + "/ca";
  EXPECT_THAT(Call({.cacert = ca}).error_message(), testing::StartsWith("--cacert " + ca));
  std::ofstream(ca) << MakeSelfSigned({}, absl::Hours(1)).cert;
  EXPECT_THAT(Call({.cacert = ca}).error_message(), testing::HasSubstr("unknown authority"));
  EXPECT_EQ(Call({.insecure_skip_tls_verify = true}).error_code(), grpc::UNIMPLEMENTED);
  std::ofstream(ca) << Ours().cert;
  EXPECT_EQ(Call({.cacert = ca}).error_code(), grpc::UNIMPLEMENTED);
  EXPECT_THAT(Call({.cacert = ca}, "other").error_message(),
              testing::HasSubstr("is not valid for other"));
}

}  // namespace
}  // namespace bulkhead::tls
