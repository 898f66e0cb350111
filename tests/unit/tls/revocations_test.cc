#include "shared/tls/revocations.h"

#include <gtest/gtest.h>
#include <openssl/pem.h>

#include "shared/tls/self_signed.h"
#include "shared/tls/x509.h"
#include "tests/support/support.h"

namespace bulkhead::tls {
namespace {

// As OpenSSL writes it.
std::string MakeList(const std::vector<int64_t>& serials, bool pem = false) {
  const SelfSigned pair = MakeSelfSigned({}, absl::Hours(1));
  const Identity issuer = ParseIdentity(pair.cert, pair.key).value();
  const Owned<X509_CRL, X509_CRL_free> list(X509_CRL_new());
  const Owned<ASN1_TIME, ASN1_TIME_free> time(ASN1_TIME_set(nullptr, 0));
  X509_CRL_set_issuer_name(list.get(), X509_get_subject_name(issuer.chain[0].get()));
  X509_CRL_set1_lastUpdate(list.get(), time.get());
  for (const int64_t serial : serials) {
    const Owned<ASN1_INTEGER, ASN1_INTEGER_free> number(ASN1_INTEGER_new());
    ASN1_INTEGER_set_int64(number.get(), serial);
    X509_REVOKED* entry = X509_REVOKED_new();
    X509_REVOKED_set_serialNumber(entry, number.get());
    X509_REVOKED_set_revocationDate(entry, time.get());
    X509_CRL_add0_revoked(list.get(), entry);
  }
  X509_CRL_sign(list.get(), issuer.key.get(), EVP_sha256());
  const Owned<BIO, BIO_free> out(BIO_new(BIO_s_mem()));
  pem ? PEM_write_bio_X509_CRL(out.get(), list.get()) : i2d_X509_CRL_bio(out.get(), list.get());
  char* bytes = nullptr;
  const size_t size = BIO_get_mem_data(out.get(), &bytes);
  return {bytes, size};
}

bool Lists(const Revocations& revocations, int64_t serial) {
  const Certificate certificate(X509_new());
  ASN1_INTEGER_set_int64(X509_get_serialNumber(certificate.get()), serial);
  return revocations.Contains(certificate.get());
}

TEST(RevocationsTest, HoldsExactlyTheSerialNumbersOfEveryListInAFile) {
  const std::vector<int64_t> odd = {0, 127, 128, 255, 256, -1, -129, -65536, INT64_MAX};
  std::vector<int64_t> many;
  for (int64_t serial = 1000; serial < 5000; serial += 2) many.push_back(serial);
  for (const bool pem : {false, true}) {
    const auto all =
        Revocations::Parse(MakeList(odd, pem) + MakeList({}, pem) + MakeList(many, pem) + "\n");
    ASSERT_OK(all);
    for (const int64_t serial : odd) EXPECT_TRUE(Lists(*all, serial)) << serial;
    for (int64_t serial = 1000; serial < 5000; ++serial) {
      ASSERT_EQ(Lists(*all, serial), serial % 2 == 0) << serial;
    }
  }
  EXPECT_FALSE(Lists(Revocations::Parse(MakeList({})).value(), 0));
}

TEST(RevocationsTest, AFileThatIsCutInsideAListIsRefused) {
  for (const bool pem : {false, true}) {
    const std::string list = MakeList({1, 2, 3}, pem);
    for (size_t size = 1; size < list.size() - 1; ++size) {
      EXPECT_FALSE(Revocations::Parse(list.substr(0, size)).ok()) << size;
      EXPECT_FALSE(Revocations::Parse(list + list.substr(0, size)).ok()) << size;
    }
  }
  EXPECT_FALSE(Revocations::Parse("").ok());
  EXPECT_FALSE(Revocations::Parse(MakeSelfSigned({}, absl::Hours(1)).cert).ok());
}

}  // namespace
}  // namespace bulkhead::tls
