#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "shared/tls/lent_buffers.h"
#include "shared/tls/server_context.h"

struct ssl_st;

namespace bulkhead::tls {

// The server's end of one TLS connection. It only encrypts and decrypts: its owner reads and writes
// the socket, and sends whatever a method appends to `out`. Each refusal is logged with its cause.
class Stream final : private Accepted {
 public:
  // Decrypt may yield this much more than it is given, from a record that began earlier.
  static constexpr size_t kHeldBytesMax = 32 << 10;

  // `socket` is used only to find the client's address. `on_checked` is called when checking()
  // becomes false, and when newly loaded files cause a refusal outside any method call.
  Stream(ServerContext& context, int socket, std::function<void()> on_checked);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() override;

  // Whether Decrypt may be called in this turn of the loop. Each turn allows only a few handshake
  // steps.
  bool TakeTurn() { return state_ != State::kHandshaking || context_.TakeHandshakeStep(); }
  // Uses all of `input`, and returns how much it put in `plain`.
  size_t Decrypt(std::string_view input, std::span<char> plain, std::string& out);
  void Encrypt(std::string_view plain, std::string& out);
  void SayGoodbye(std::string& out);

  // The client's address is being looked up. What it has sent must not be acted on yet.
  bool checking() const { return state_ == State::kChecking; }
  // Nothing more passes, either way.
  bool refused() const { return state_ == State::kRefused; }
  // The client will send no more.
  bool ended() const { return ended_; }
  // The common name of the client's verified certificate, or empty.
  const std::string& common_name() const { return common_name_; }

 private:
  enum class State : uint8_t { kHandshaking, kChecking, kOpen, kRefused };

  bool VerifyClient(const Chain& chain, int& x509_error) override;
  void EndIfDistrusted() override;

  void Handshake();
  void CheckAddress();
  void OnAddressChecked(const absl::Status& status);
  void Recheck();
  void Refuse(const std::string& cause);

  ServerContext& context_;
  ssl_st* ssl_ = nullptr;
  const int socket_;
  State state_ = State::kHandshaking;
  bool ended_ = false;
  uint32_t loads_seen_;
  LentBuffers buffers_;
  std::string common_name_;
  std::function<void()> on_checked_;
  std::shared_ptr<std::function<void(const absl::Status&)>> on_answer_;
};

}  // namespace bulkhead::tls
