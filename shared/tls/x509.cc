#include "shared/tls/x509.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <ctime>

#include "shared/base/status.h"
#include "shared/tls/names.h"

namespace bulkhead::tls {
namespace {

using Bio = Owned<BIO, BIO_free>;

Bio Reader(std::string_view bytes) {
  return Bio(BIO_new_mem_buf(bytes.empty() ? "" : bytes.data(), static_cast<int>(bytes.size())));
}

// Without this OpenSSL would ask the terminal.
int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*argument*/) { return -1; }

// OpenSSL takes half of a BEGIN line for a comment.
bool EndsInsideAMarker(std::string_view pem) {
  std::string_view line = ToStd(absl::StripTrailingAsciiWhitespace(ToAbsl(pem)));
  line.remove_prefix(line.rfind('\n') + 1);
  return line.starts_with('-') && !line.starts_with("-----END ");
}

template <typename Item, typename Read>
absl::StatusOr<std::vector<Item>> ParseAll(std::string_view pem, const char* what, Read read) {
  ERR_clear_error();
  const Bio reader = Reader(pem);
  std::vector<Item> items;
  while (Item item{read(reader.get(), nullptr, NoPassword, nullptr)}) {
    items.push_back(std::move(item));
  }
  const bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  ERR_clear_error();
  if (!at_end || EndsInsideAMarker(pem)) {
    return absl::InvalidArgumentError(
        absl::StrCat(what, " ", items.size() + 1, " is damaged or cut short"));
  }
  if (items.empty()) return absl::InvalidArgumentError(absl::StrCat("no ", what, " was found"));
  return items;
}

absl::Time ToTime(const ASN1_TIME* time) {
  std::tm fields{};
  if (ASN1_TIME_to_tm(time, &fields) != 1) return absl::UnixEpoch();
  return absl::FromTM(fields, absl::UTCTimeZone());
}

Names AlternativeNames(const X509* certificate) {
  // Only version 3 has extensions, and only its names are held to an authority's constraints.
  if (X509_get_version(certificate) != X509_VERSION_3) return {};
  const Owned<GENERAL_NAMES, GENERAL_NAMES_free> all(static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr)));
  Names names;
  for (int i = 0; i < sk_GENERAL_NAME_num(all.get()); ++i) {
    names.Add(sk_GENERAL_NAME_value(all.get(), i));
  }
  return names;
}

}  // namespace

absl::StatusOr<std::vector<Certificate>> ParseCertificates(std::string_view pem) {
  return ParseAll<Certificate>(pem, "PEM certificate", PEM_read_bio_X509);
}

absl::StatusOr<Identity> ParseIdentity(std::string_view cert_pem, std::string_view key_pem) {
  auto chain = ParseCertificates(cert_pem);
  RETURN_IF_ERROR(chain.status());
  Key key(PEM_read_bio_PrivateKey(Reader(key_pem).get(), nullptr, NoPassword, nullptr));
  const bool matches = key && X509_check_private_key(chain->front().get(), key.get()) == 1;
  ERR_clear_error();
  if (!key) return absl::InvalidArgumentError("no whole, unencrypted PEM private key was found");
  if (!matches) return absl::InvalidArgumentError("the private key does not match the certificate");
  return Identity{*std::move(chain), std::move(key)};
}

absl::Status ForEachPemRevocationList(std::string_view pem,
                                      const std::function<bool(std::string_view der)>& take) {
  const auto read = [&take](BIO* reader, std::nullptr_t, pem_password_cb* password, void* unused) {
    unsigned char* der = nullptr;
    long size = 0;  // NOLINT(google-runtime-int): OpenSSL's type.
    if (PEM_bytes_read_bio(&der, &size, nullptr, PEM_STRING_X509_CRL, reader, password, unused) !=
        1)
      return false;
    const bool sound = take({reinterpret_cast<const char*>(der), static_cast<size_t>(size)});
    OPENSSL_free(der);
    return sound;
  };
  return ParseAll<bool>(pem, "revocation list", read).status();
}

Chain Borrow(const std::vector<Certificate>& certificates) {
  Chain chain;
  for (const Certificate& certificate : certificates) chain.push_back(certificate.get());
  return chain;
}

// Of several, Go takes the last.
std::string CommonName(const X509* certificate) {
  const X509_NAME* subject = X509_get_subject_name(certificate);
  int last = -1;
  for (int i = -1; (i = X509_NAME_get_index_by_NID(subject, NID_commonName, i)) >= 0;) last = i;
  if (last < 0) return {};
  unsigned char* utf8 = nullptr;
  const int size =
      ASN1_STRING_to_UTF8(&utf8, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, last)));
  if (size < 0) return {};
  std::string name(reinterpret_cast<const char*>(utf8), size);
  OPENSSL_free(utf8);
  return name;
}

std::string_view SerialBytes(const X509* certificate) {
  return View(X509_get0_serialNumber(certificate));
}

std::string Serial(const X509* certificate) {
  return absl::BytesToHexString(ToAbsl(SerialBytes(certificate)));
}

absl::Time NotBefore(const X509* certificate) { return ToTime(X509_get0_notBefore(certificate)); }
absl::Time NotAfter(const X509* certificate) { return ToTime(X509_get0_notAfter(certificate)); }

std::vector<std::string> DnsNames(const X509* certificate) {
  return AlternativeNames(certificate).dns;
}

bool HasIpAddresses(const X509* certificate) {
  return !AlternativeNames(certificate).addresses.empty();
}

bool IsValidFor(X509* certificate, const std::string& host) {
  return Covers(AlternativeNames(certificate), host);
}

std::string Describe(const X509* certificate) {
  constexpr size_t kBytesMax = 128;  // Anyone can send a certificate.
  return absl::StrCat("certificate \"", absl::CEscape(CommonName(certificate).substr(0, kBytesMax)),
                      "\" (serial ", Serial(certificate).substr(0, kBytesMax), ")");
}

absl::Status Refusal(const X509* certificate, const std::string& why) {
  return absl::UnauthenticatedError(absl::StrCat(Describe(certificate), " ", why));
}

std::string TakeError() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason == nullptr ? "unknown TLS error" : reason;
}

}  // namespace bulkhead::tls
