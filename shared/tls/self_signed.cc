#include "shared/tls/self_signed.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "shared/base/check.h"
#include "shared/base/fd.h"
#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/tls/files.h"
#include "shared/tls/x509.h"

namespace bulkhead::tls {
namespace {

constexpr absl::Duration kRenewAhead = absl::Hours(24);
// For a client whose clock is behind ours.
constexpr absl::Duration kBackdating = absl::Hours(1);
constexpr int kSerialBits = 127;

void AddExtension(X509* certificate, int kind, const char* value) {
  const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
      X509V3_EXT_conf_nid(nullptr, nullptr, kind, value));
  CHECK(extension != nullptr && X509_add_ext(certificate, extension.get(), -1) == 1);
}

void AddHosts(X509* certificate, const std::vector<std::string>& hosts) {
  if (hosts.empty()) return;
  const Owned<GENERAL_NAMES, GENERAL_NAMES_free> names(GENERAL_NAMES_new());
  for (const std::string& host : hosts) {
    GENERAL_NAME* name = a2i_GENERAL_NAME(nullptr, nullptr, nullptr, GEN_IPADD, host.c_str(), 0);
    if (name == nullptr)
      name = a2i_GENERAL_NAME(nullptr, nullptr, nullptr, GEN_DNS, host.c_str(), 0);
    CHECK(name != nullptr && sk_GENERAL_NAME_push(names.get(), name) > 0);
  }
  ERR_clear_error();
  CHECK(X509_add1_ext_i2d(certificate, NID_subject_alt_name, names.get(), 0, 0) == 1);
}

template <typename Write>
std::string ToPem(Write write) {
  const Owned<BIO, BIO_free> memory(BIO_new(BIO_s_mem()));
  CHECK(write(memory.get()) == 1);
  char* bytes = nullptr;
  const size_t size = BIO_get_mem_data(memory.get(), &bytes);
  return {bytes, size};
}

absl::Status MakePrivateDirectory(const std::filesystem::path& path) {
  if (access(path.c_str(), F_OK) == 0) return absl::OkStatus();
  if (path.has_parent_path()) RETURN_IF_ERROR(MakePrivateDirectory(path.parent_path()));
  if (mkdir(path.c_str(), 0700) == 0 || errno == EEXIST) return absl::OkStatus();
  return ErrnoError("cannot create " + path.string());
}

// Unsynced, since a pair that a power cut has spoilt is simply made again.
absl::Status Replace(const std::string& path, const std::string& bytes) {
  const std::string draft = path + ".tmp";
  unlink(draft.c_str());
  const Fd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file.valid() || write(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes) ||
      rename(draft.c_str(), path.c_str()) != 0) {
    return ErrnoError("cannot write " + path);
  }
  return absl::OkStatus();
}

}  // namespace

SelfSigned MakeSelfSigned(const std::vector<std::string>& hosts, absl::Duration validity) {
  // The one curve that gRPC 1.51 dials with.
  const Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const Certificate owned(X509_new());
  const Owned<BIGNUM, BN_free> serial(BN_new());
  CHECK(key != nullptr && owned != nullptr && serial != nullptr);
  X509* certificate = owned.get();
  X509_set_version(certificate, X509_VERSION_3);
  CHECK(BN_rand(serial.get(), kSerialBits, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1);
  BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(certificate));
  X509_NAME* name = X509_get_subject_name(certificate);
  X509_NAME_add_entry_by_txt(name, "O", MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>("etcd"), -1, -1, 0);
  X509_set_issuer_name(certificate, name);
  CHECK(ASN1_TIME_set(X509_getm_notBefore(certificate), absl::ToTimeT(absl::Now() - kBackdating)));
  CHECK(ASN1_TIME_set(X509_getm_notAfter(certificate), absl::ToTimeT(absl::Now() + validity)));
  X509_set_pubkey(certificate, key.get());
  AddExtension(certificate, NID_basic_constraints, "critical,CA:FALSE");
  AddExtension(certificate, NID_ext_key_usage, "serverAuth,clientAuth");
  AddHosts(certificate, hosts);
  CHECK(X509_sign(certificate, key.get(), EVP_sha256()) > 0);
  return {ToPem([&](BIO* out) { return PEM_write_bio_X509(out, certificate); }),
          ToPem([&](BIO* out) {
            return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          })};
}

absl::Status KeepSelfSigned(const std::string& cert_file, const std::string& key_file,
                            const std::vector<std::string>& hosts, absl::Duration validity) {
  Files files({.cert_file = cert_file, .key_file = key_file}, {}, /*needs_authorities=*/false);
  if (files.Load().ok() &&
      files.Expiries().front().unix_seconds > absl::ToUnixSeconds(absl::Now() + kRenewAhead)) {
    return absl::OkStatus();
  }
  const SelfSigned made = MakeSelfSigned(hosts, validity);
  RETURN_IF_ERROR(MakePrivateDirectory(std::filesystem::path(cert_file).parent_path()));
  RETURN_IF_ERROR(Replace(key_file, made.key));
  RETURN_IF_ERROR(Replace(cert_file, made.cert));
  log::Info("made a self-signed certificate", {{"path", cert_file}});
  return absl::OkStatus();
}

}  // namespace bulkhead::tls
