#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <memory>
#include <set>
#include <string>

#include "shared/config/tls.h"
#include "shared/loop/event_loop.h"
#include "shared/tls/material.h"
#include "shared/tls/x509.h"

struct ssl_ctx_st;

namespace bulkhead::tls {

class NameChecker;
class Trust;

enum class Side : uint8_t { kClient, kPeer };

// An accepted TLS connection, as its ServerContext sees it. Its SSL's app data must point to this.
class Accepted {
 public:
  virtual ~Accepted() = default;

  // Judges the chain that the client presents in the handshake. See Trust::Verify.
  virtual bool VerifyClient(const Chain& chain, int& x509_error) = 0;
  // Ends the connection if the files that were just loaded no longer allow its client.
  virtual void EndIfDistrusted() = 0;
};

// The certificate, trust and limits that a server's TLS connections share, on either the client or
// the peer side. It must outlive the connections, and reads no file.
class ServerContext {
 public:
  // Every handshake fails until Load has succeeded.
  ServerContext(EventLoop& loop, TlsConfig config, Side side);
  ~ServerContext();

  // Material that is ready for use.
  struct Prepared {
    std::shared_ptr<ssl_ctx_st> ssl;
    std::shared_ptr<const Trust> trust;
  };

  // The slow part of a load, for any thread. It makes the material's `trust` unless given it.
  static absl::StatusOr<Prepared> Prepare(const TlsConfig& config, const Material& material,
                                          std::shared_ptr<const Trust> trust = nullptr);
  // Serves new connections with this material. An open connection ends before it carries another
  // byte if the material revokes its certificate or lacks its authority.
  void Use(Prepared prepared);
  // Prepare and then Use. A failure changes nothing.
  absl::Status Load(const Material& material);
  // The same for loading on another thread: see material.h. This object must outlive the Install
  // step.
  tls::Prepare Loader();

  // Whether OpenSSL will use this certificate and key.
  static absl::Status CheckIdentity(const TlsConfig& config, const std::string& cert,
                                    const std::string& key);

  // The rest is for the accepted connections.

  // Both are null until the first load.
  ssl_ctx_st* ssl() const { return ssl_.get(); }
  const Trust* trust() const { return trust_.get(); }
  // How many times material has been put to use, and the last such load that removed an authority.
  uint32_t loads() const { return loads_; }
  uint32_t last_removal() const { return last_removal_; }
  // Whether a client's certificate must be valid for the address that it connects from.
  bool checks_addresses() const {
    return side_ == Side::kPeer && !config_.skip_client_san_verification;
  }
  NameChecker& name_checker() { return *name_checker_; }
  // Between these two, the connection gets EndIfDistrusted after each load.
  void AddCertified(Accepted& connection) { certified_.insert(&connection); }
  void RemoveCertified(Accepted& connection) { certified_.erase(&connection); }
  // Returns false once this turn of the loop has had its share of handshake steps.
  bool TakeHandshakeStep();
  void LogRefusal(const std::string& address, const std::string& cause);

 private:
  void RecheckSome();

  EventLoop& loop_;
  const TlsConfig config_;
  const Side side_;
  std::shared_ptr<ssl_ctx_st> ssl_;
  std::shared_ptr<const Trust> trust_;
  std::unique_ptr<NameChecker> name_checker_;
  uint32_t loads_ = 0;
  uint32_t last_removal_ = 0;
  std::set<Accepted*> certified_;        // Connections whose client has shown a certificate.
  Accepted* rechecked_up_to_ = nullptr;  // A position in `certified_`; it may be gone.
  Timer recheck_timer_{loop_, [this] { RecheckSome(); }};
  TimePoint turn_;
  int steps_in_turn_ = 0;
  std::set<std::string> logged_causes_;
  TimePoint forget_causes_at_;
  uint64_t unlogged_refusals_ = 0;
};

}  // namespace bulkhead::tls
